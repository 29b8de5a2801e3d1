from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from genai_prices.types import TimeOfDateConstraint

from ctxbudget.formats.view import Usage
from ctxbudget.profiles import Prices, window_of
from ctxbudget.profiles.prices import QUARTER

price_of = Prices().cost

ROUTES = [
    ("claude-sonnet-4-5", "anthropic"),
    ("claude-opus-4-7", "anthropic"),
    ("gpt-4o", "openai"),
    ("gpt-5.4", "openai"),
    ("gpt-4o-mini", "azure"),
    ("gemini-2.5-pro", "google"),
    ("deepseek-v4-pro", "deepseek"),
    ("deepseek-chat", "deepseek"),
    ("openai/gpt-4o-mini", "openrouter"),
]


@pytest.mark.parametrize(("model", "provider"), ROUTES)
@pytest.mark.parametrize("prompt", [10_000, 200_000, 200_001, 272_000, 400_000])
@pytest.mark.parametrize("hour", [3, 18])
def test_prices_are_the_catalogues_in_every_tier_and_at_every_hour(model, provider, prompt, hour):
    when = datetime(2026, 9, 1, hour, tzinfo=UTC)
    ours = Usage(input=prompt - 7000, cache_read=4000, cache_write=3000, cache_write_1h=1000, output=500)
    theirs = genai_prices.Usage(
        input_tokens=prompt,
        cache_read_tokens=4000,
        cache_write_tokens=3000,
        cache_write_1h_tokens=1000,
        output_tokens=500,
    )
    expected = genai_prices.calc_price(theirs, model, provider_id=provider, genai_request_timestamp=when).total_price
    assert price_of(ours, model, provider, when.timestamp()) == pytest.approx(float(expected))


def test_with_no_provider_the_maker_is_assumed():
    assert price_of(Usage(input=1000), "openai/gpt-4o", None) == price_of(Usage(input=1000), "gpt-4o", "openai") > 0
    assert window_of("gpt-5", None) == (400_000, "genai-prices")


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("gpt-4o", "localhost"),
        ("gpt-4o", "openai.example.com"),
        ("gpt-99", None),
        ("my-model-128k", None),
        ("", None),
    ],
)
def test_nothing_is_assumed_of_an_unknown_host_or_name(model, provider):
    assert price_of(Usage(input=1000), model, provider) is None
    assert window_of(model, provider) is None


def test_the_profile_fills_a_window_that_the_catalogue_lacks():
    assert window_of("gemini-2.5-pro", "vertex") == (1_048_576, "the model's profile")
    assert window_of("gemini-2.5-pro", "localhost") is None


def test_every_model_in_the_catalogue_costs_what_the_catalogue_says():
    when, compared = datetime(2026, 12, 15, 2, tzinfo=UTC), 0
    ours = Usage(input=293_000, cache_read=4000, cache_write=3000, output=500, cache_write_1h=1000, reasoning=200)
    cached = {"cache_read_tokens": 4000, "cache_write_tokens": 3000, "cache_write_1h_tokens": 1000}
    theirs = genai_prices.Usage(input_tokens=300_000, output_tokens=500, output_reasoning_tokens=200, **cached)
    for host in providers:
        for model in host.models[:: 10 if host.id == "openrouter" else 2]:
            if (cost := price_of(ours, model.id, host.id, when.timestamp())) is not None and host.find_model(model.id):
                listed = genai_prices.calc_price(theirs, model.id, provider_id=host.id, genai_request_timestamp=when)
                assert cost == pytest.approx(float(listed.total_price)), (host.id, model.id)
                compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    "odd", [Usage(9), Usage(250_000), Usage(9, tier="batch"), Usage(9, extras=(("web_searches", 1),))]
)
def test_many_requests_together_cost_what_each_does(odd):
    usages, route = [Usage(150_000, 10, 20, 30, 5), Usage(150_000), odd], ("claude-sonnet-4-5", "anthropic", 1.8e9)
    total = Prices().total([*usages, Usage(unknown=True)], *route)
    assert (total.known_usd, total.unpriced) == (pytest.approx(sum(price_of(each, *route) for each in usages)), 1)
    assert Prices().total(usages, *route).known_usd == pytest.approx(total.known_usd)


def test_no_price_changes_within_a_quarter_of_an_hour():
    models = [model for host in providers for model in host.models]
    prices = [price for model in models if isinstance(model.prices, list) for price in model.prices]
    prices += [variant for model in models for variant in model.price_variants or ()]
    hours = [price.constraint for price in prices if isinstance(price.constraint, TimeOfDateConstraint)]
    edges = [edge for each in hours for edge in (each.start_time, each.end_time)]
    assert {(edge.minute * 60 + edge.second) % QUARTER for edge in edges} == {0}


@pytest.mark.parametrize(
    ("spelled", "provider", "listed"),
    [
        ("openrouter/anthropic/claude-sonnet-4.5", "openrouter", "anthropic/claude-sonnet-4.5"),
        ("anthropic/claude-sonnet-4.5:nitro", "openrouter", "anthropic/claude-sonnet-4.5"),
        ("claude-sonnet-4-5-20250929", "openrouter", "anthropic/claude-sonnet-4.5"),
        ("qwen/qwen3-235b-a22b", None, "qwen/qwen3-235b-a22b"),
    ],
)
def test_openrouters_names_give_prices_and_windows(spelled, provider, listed):
    assert price_of(Usage(input=1000), spelled, provider) == price_of(Usage(input=1000), listed, "openrouter") > 0
    assert window_of(spelled, provider)[0] == window_of(listed, "openrouter")[0]


def test_a_free_model_costs_nothing_and_is_not_taken_for_the_paid_one():
    assert price_of(Usage(input=1000), "meta-llama/llama-4-scout:free", "openrouter") == 0
    assert price_of(Usage(input=1000), "openai/gpt-4o:free", "openrouter") is None


def test_a_tier_reaches_back_only_as_far_as_the_standard_price_does():
    batch, then = Usage(input=1000, tier="batch"), datetime(2026, 2, 10, tzinfo=UTC).timestamp()
    assert price_of(batch, "gpt-5", "openai", then) == price_of(Usage(input=1000), "gpt-5", "openai", then) / 2
    assert price_of(batch, "claude-opus-4-6", "anthropic", then) is None  # its prices changed that March
    assert price_of(batch, "claude-opus-4-6", "anthropic") == pytest.approx(0.0025)


def test_a_reseller_is_not_assumed_to_have_the_makers_tiers():
    assert price_of(Usage(input=1000, tier="priority"), "gpt-5", "azure") is None


@pytest.mark.parametrize(("second", "rate"), [(-1, 10e-6), (0, 5e-6)])
def test_a_price_changes_at_midnight_in_utc(second, rate):
    time = datetime(2026, 3, 13, tzinfo=UTC).timestamp() + second
    assert price_of(Usage(input=300_000), "claude-opus-4-6", None, time) == pytest.approx(300_000 * rate)


def test_a_long_prompt_has_rates_of_its_own():
    rates = Prices().rates("gemini-2.5-pro", "google", datetime(2026, 9, 1, tzinfo=UTC).timestamp())
    assert [rates.at(size).input for size in (200_000, 200_001)] == pytest.approx([1.25e-6, 2.5e-6])
