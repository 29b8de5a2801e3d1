from benchmarks import soak
from tests.support.systems import moves_an_open_file


@moves_an_open_file
def test_nothing_crosses_or_goes_wrong_while_the_upstream_and_the_store_fail():
    done = soak.run(conversations=100, outage_seconds=0.2)
    assert not +done.wrong
    assert done.seen["conversations"] == 100
    assert all(done.seen[what] for what in ("upstream 429", "upstream cut", "action failed", "action edited"))
