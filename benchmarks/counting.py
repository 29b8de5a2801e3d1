"""Counting in bulk, beside tiktoken on the same vocabulary.

    CTXBUDGET_DATA=DIR python -m benchmarks.counting

The texts are the distinct messages of the recorded runs. Each time is CPU time over all threads, and each pass starts
with an empty cache of counts. A cold pass is the first of a new process, so both sides load the vocabulary. It counts
the first messages, either as the library does or as a command, which knows their size beforehand.
"""

import multiprocessing
import threading
import time
from bisect import bisect
from functools import cache, partial
from itertools import accumulate

from benchmarks.recorded import recorded_runs
from ctxbudget import count
from ctxbudget.counting import builtin, engines, registry, vocabulary

PASSES = 2
COLD = 30_000, 300_000, 3_000_000, 30_000_000  # characters


@cache
def peer(name):
    return engines.for_more(name).encode


def theirs(name, texts):
    sum(map(len, map(peer(name), texts)))


def ours(name, texts, expected=builtin.MUCH):
    builtin.expect(expected)
    for text in texts:
        count(text, name)
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()


def timed(call, *arguments):
    registry._counts.clear()
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def warm(name, texts):
    ours(name, ["Hi"]), theirs(name, ["Hi"])
    pairs = [(timed(ours, name, texts), timed(theirs, name, texts)) for _ in range(PASSES)]
    prose = pairs[-1][0] / sum(map(len, texts))
    run = max(timed(count, each * 1_000_000, name) for each in "a =\n0中") / 1_000_000
    return [other / mine for mine, other in pairs], run / prose


def in_new_process(call, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(call, arguments)


def compare(name, texts):
    speed_ups, run = in_new_process(warm, name, texts)
    print(f"{name}: {min(speed_ups):.1f} to {max(speed_ups):.1f} times tiktoken when warm")
    print(f"  a run of one character costs {run:.1f} times as much as these texts")
    ends, cold = list(accumulate(map(len, texts))), partial(in_new_process, timed)
    for size in COLD:
        some = texts[: bisect(ends, size)]
        other = cold(theirs, name, some)
        library, command = (other / cold(ours, name, some, expected) for expected in (0, ends[len(some) - 1]))
        title = f"cold, {ends[len(some) - 1]:,} characters"
        print(f"  {title:30}{library:5.1f} in the library,{command:5.1f} in a command", flush=True)


if __name__ == "__main__":
    distinct = list({message["content"]: None for run in recorded_runs() for message in run if message["content"]})
    print(f"{len(distinct):,} texts, {sum(map(len, distinct)) / 1e6:.0f} million characters")
    for each in vocabulary.SPLITS:
        compare(each, distinct)
