"""What differs between operating systems."""

import sys

import pytest

NO_SUCH_FILE = "(No such file|The system cannot find the file|File not found)"  # a pattern; the last is Wine's

moves_an_open_file = pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let an open file be moved")
