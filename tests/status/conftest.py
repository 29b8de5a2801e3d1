import pytest

from ctxbudget.cli import main


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("CTXBUDGET_STORE", path := str(tmp_path / "proxy.db"))
    monkeypatch.delenv("CTXBUDGET_RUN", raising=False)
    return path


@pytest.fixture
def run(capsys):
    def command(*arguments, code=0):
        assert main(arguments) == code
        return "".join(capsys.readouterr())

    return command
