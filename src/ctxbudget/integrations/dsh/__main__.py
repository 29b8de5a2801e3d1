"""The process that the shim starts. It answers a line of JSON with a line of JSON, and ends when DSH does."""

import signal
import sys
import time
from contextlib import suppress

from ctxbudget.errors import StoreError
from ctxbudget.integrations import RETENTION_DAYS
from ctxbudget.integrations.dsh import files
from ctxbudget.integrations.dsh.service import Service

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all of DSH's children
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # a user's tokenizer may print
    service = Service()
    with suppress(StoreError):
        files.forget(before=time.time() - RETENTION_DAYS * 86_400)
    for line in sys.stdin.buffer:
        answers.write(service.answer(line) + b"\n")
        answers.flush()
