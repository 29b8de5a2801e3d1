import pytest

from ctxbudget.errors import ConfigError
from ctxbudget.harnesses.batch_files import batch_line


def test_no_argument_is_syntax_to_cmd(monkeypatch):
    monkeypatch.setenv("COMSPEC", "cmd.exe")
    line = batch_line([r"C:\a b\codex.cmd", "exec", "a&b", 'k="v"', "end\\", "%X", ""])
    words = r'"C:\a b\codex.cmd" exec "a&b" "k=""v""" "end\\" "%%cd:~,%X" ""'
    assert line == f'"cmd.exe" /d /e:on /v:off /s /c "{words}"'


def test_a_line_break_is_refused_since_cmd_would_drop_all_that_follows_it():
    with pytest.raises(ConfigError, match="line break"):
        batch_line(["codex.cmd", "one\ntwo"])
