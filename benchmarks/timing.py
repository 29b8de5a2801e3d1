"""What the benchmarks that run in one process share: a clock, and the choice of the engine that counts."""

import argparse
import math
import time

from ctxbudget.counting import builtin


def timed(call, *arguments):
    """CPU seconds in this thread."""
    start = time.thread_time()
    call(*arguments)
    return time.thread_time() - start


def choose_engine(description):
    """Left alone, counting would move from one engine to the other in the middle of a benchmark."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cold", action="store_true", help="count with tiktoken, as a busy process does")
    if parser.parse_args().cold:
        builtin.expect(builtin.LITTLE)
        builtin.MUCH = builtin.A_WHILE = math.inf
        print("Counting with tiktoken, as a process does that has counted much and never waited")
    else:
        builtin.expect(builtin.MUCH)
        print("Counting with tokenizers, as a process does once it has waited for a second")
