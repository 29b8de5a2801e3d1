import pytest

from ctxbudget.store import open_store


def locate(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "store.db") if request.param == "sqlite" else None


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    return locate(request, tmp_path)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    opened = open_store(locate(request, tmp_path))
    yield opened
    opened.close()
