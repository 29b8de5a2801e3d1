"""What differs between operating systems."""

NO_SUCH_FILE = "(No such file|The system cannot find the file|File not found)"  # a pattern; the last is Wine's
