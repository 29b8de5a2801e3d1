import sys

import pytest

from ctxbudget.errors import ConfigError
from ctxbudget.harnesses.programs import batch_line, find_program


def test_a_program_in_the_working_folder_is_found_only_by_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (installed := tmp_path / "bin").mkdir()
    name = "claude.cmd" if sys.platform == "win32" else "claude"
    for file in (tmp_path / name, installed / name, installed / "claude"):  # npm puts a shell script beside each
        file.touch(0o755)
    assert (installed / name).samefile(find_program("claude", str(installed)))
    assert (tmp_path / name).samefile(find_program("./claude", str(installed)))
    assert find_program("codex", str(installed)) is None


def test_no_argument_is_syntax_to_cmd(monkeypatch):
    monkeypatch.setenv("COMSPEC", "cmd.exe")
    line = batch_line([r"C:\a b\codex.cmd", "exec", "a&b", 'k="v"', "end\\", "%X", ""])
    words = r'"C:\a b\codex.cmd" exec "a&b" "k=""v""" "end\\" "%%cd:~,%X" ""'
    assert line == f'"cmd.exe" /d /e:on /v:off /s /c "{words}"'


def test_a_line_break_is_refused_since_cmd_would_drop_all_that_follows_it():
    with pytest.raises(ConfigError, match="line break"):
        batch_line(["codex.cmd", "one\ntwo"])
