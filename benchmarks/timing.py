"""What the benchmarks that run in one process share: a clock, and the choice of the engine that counts."""

import argparse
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
    parser.add_argument("--cold", action="store_true", help="count with tiktoken, as a mid-sized command does")
    if parser.parse_args().cold:
        builtin.expect(builtin.LITTLE)
        print("Counting with tiktoken, as a command does on a few megabytes, and any process with tokenizers 0.x")
    else:
        builtin.expect(builtin.MUCH)
        print("Counting with tokenizers, as an application does after its first moments")
