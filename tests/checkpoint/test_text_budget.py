import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxbudget.checkpoint.text_budget import largest


@given(st.integers(0, 60), st.integers(1, 200), st.integers(0, 3000), st.integers(-5, 9000))
def test_a_text_that_grows_in_steps_is_within_its_limit_if_any_size_is(notice, line, limit, guess):
    text = largest(lambda size: "x" * (notice + size // line * line), len, limit, guess, 5000)
    assert text is None if notice > limit else len(text) <= limit


@pytest.mark.parametrize("guess", [300, 900, 2500, 9000])
def test_a_text_that_grows_evenly_fills_its_limit_after_a_few_attempts(guess):
    tried = []
    text = largest(lambda size: tried.append(size) or "x" * (100 + size // 3), len, 600, guess, 50_000)
    assert 580 <= len(text) <= 600
    assert len(tried) <= 4
