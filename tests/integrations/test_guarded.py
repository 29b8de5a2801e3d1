"""The proxy's store, while its database is held up."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest import mock

import pytest

from ctxbudget.errors import StoreError
from ctxbudget.integrations.proxy import guarded
from ctxbudget.store import Scope


@pytest.mark.parametrize(
    ("write", "arguments"),
    [("commit", (Scope(), {"key": b""}, {})), ("delete", ("ann",)), ("delete_before", (datetime.now(UTC),))],
)
def test_writers_that_wait_leave_connections_for_the_event_loop_to_read_with(monkeypatch, write, arguments):
    monkeypatch.setattr(guarded, "WAIT", 0.01)
    waiting, unlocked, inner = threading.Semaphore(0), threading.Event(), mock.Mock()
    getattr(inner, write).side_effect = lambda *_: waiting.release() or unlocked.wait(20)
    store = guarded.GuardedStore(inner, print)
    with ThreadPoolExecutor(guarded.MAX_WRITERS) as threads:
        for _ in range(guarded.MAX_WRITERS):
            threads.submit(getattr(store, write), *arguments)
            assert waiting.acquire(timeout=30)
        with pytest.raises(StoreError, match="too slow"):
            getattr(store, write)(*arguments)
        unlocked.set()
    store.close()
