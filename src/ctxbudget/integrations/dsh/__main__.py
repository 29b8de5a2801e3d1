"""The process that the shim starts. It answers a line of JSON with a line of JSON, and ends when DSH does."""

import signal
import sys

from ctxbudget.integrations.dsh.service import Service

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all of DSH's children
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # a user's tokenizer may print
    service = Service()
    for line in sys.stdin.buffer:
        answers.write(service.answer(line) + b"\n")
        answers.flush()
