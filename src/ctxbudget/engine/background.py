"""Work that goes on in an event loop after its caller has gone, since a summary may already be paid for."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_finishing: set[asyncio.Task[Any]] = set()  # the event loop itself holds only weak references


def to_its_end(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    _finishing.add(task := asyncio.ensure_future(work))
    task.add_done_callback(_finishing.discard)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be left to ask
    return task


async def finish_summaries(seconds: float) -> None:
    """Give the summaries that this event loop is making some time to arrive, so that they are billed. End the rest."""
    if tasks := [task for task in list(_finishing) if task.get_loop() is asyncio.get_running_loop()]:
        for task in (await asyncio.wait(tasks, timeout=seconds))[1]:
            task.cancel()
