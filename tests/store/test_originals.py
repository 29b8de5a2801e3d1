from hypothesis import given
from hypothesis import strategies as st

from ctxbudget.store.originals import PIECE, pieces


@given(st.lists(st.text(st.characters(), max_size=30)).map("\n".join))
def test_pieces_add_up_to_their_text(text):
    assert "\n".join(pieces(text)) == text


def test_an_edit_changes_few_pieces_wherever_it_is():
    lines = [f"order {n} was shipped from depot {n % 97}" for n in range(5000)]
    before = set(pieces("\n".join(lines)))
    for edited in (["It is 10:05.", *lines], lines[300:], [*lines[:2500], "masked", *lines[2510:]]):
        assert sum(map(len, set(pieces("\n".join(edited))) - before)) < 5 * PIECE
