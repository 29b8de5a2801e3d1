"""Each way of billing, from the provider's reply to dollars: the library, the audit and `usage` must all agree."""

from datetime import UTC, datetime

import genai_prices
import httpx2
import pytest

from ctxbudget import Conversation, conversation_of, load_config, open_store, wrap
from ctxbudget.errors import ConfigError
from ctxbudget.meter import Route
from ctxbudget.usage import read_usage
from tests.support.logs import audited, words, write

WHEN = datetime(2026, 12, 15, 2, tzinfo=UTC)
HI = [{"role": "user", "content": "Hi."}]
SEARCH = {"web_search_requests": 1}
LONG_LIVED = {"ttl_12h_tokens": 900, "ttl_30m_tokens": 0}
COUNTS = {"input_tokens": 10_000, "output_tokens": 1000}


def listed(model, context=None, **usage):
    usage = genai_prices.Usage(**usage or COUNTS)
    return float(genai_prices.calc_price(usage, model, genai_request_timestamp=WHEN, price_context=context).total_price)


def claude(model="claude-opus-5-5", **usage):
    reply = {"type": "message", "model": model, "content": [], "stop_reason": "end_turn", "usage": COUNTS | usage}
    return {"model": model, "max_tokens": 100, "system": "Be brief.", "messages": HI}, reply


def chat(model="gpt-5", usage=None, **fields):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000} | (usage or {})
    return {"model": model, "messages": HI}, {"object": "chat.completion", "choices": [], "usage": usage, **fields}


def responses(*output, model="gpt-5", **fields):
    return {"model": model, "input": "Hi."}, {"object": "response", "output": list(output), "usage": COUNTS, **fields}


def gemini(model, queries=(), **usage):
    candidate = {"content": {"parts": [{"text": "Hello."}]}, "groundingMetadata": {"webSearchQueries": list(queries)}}
    usage = {"promptTokenCount": 10_000, "candidatesTokenCount": 1000} | usage
    reply = {"modelVersion": model, "candidates": [candidate], "usageMetadata": usage}
    return {"model": model, "contents": [{"role": "user", "parts": [{"text": "Hi."}]}]}, reply


def step(type, tokens, output, **more):
    return {"type": type, "input_tokens": tokens, "output_tokens": output, **more}


def searched(action):
    return {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": action}}


OPUS, SONNET, FLASH = "claude-opus-5-5", "claude-sonnet-4-5", "gemini-3-flash-preview"
AUDIO = [{"modality": "AUDIO", "tokenCount": 8000}, {"modality": "TEXT", "tokenCount": 2000}]
BILLS = {
    "standard, spelled out": (claude(service_tier="standard", speed="standard", inference_geo="global"), listed(OPUS)),
    "fast": (claude(speed="fast"), listed(OPUS, {"speed": "fast"})),
    "batch": (claude(service_tier="batch"), listed(OPUS) / 2),
    "a region, which leaves fees as they are": (
        claude(inference_geo="us", server_tool_use={"web_search_requests": 3}),
        listed(OPUS) * 1.1 + 0.03,
    ),
    "fast in a region": (claude(speed="fast", inference_geo="us"), listed(OPUS) * 2.2),
    "priority": (chat(service_tier="priority"), listed("gpt-5") * 2),
    "flex": (responses(service_tier="flex"), listed("gpt-5") / 2),
    "searches, but not pages that were opened": (
        responses(searched("search"), searched("open_page"), searched("search"), {"type": "file_search_call"}),
        listed("gpt-5") + 0.02 + 0.0025,
    ),
    "searches through a gateway": (chat(usage={"server_tool_use": {"web_search_requests": 2}}), listed("gpt-5") + 0.02),
    "audio in and out": (
        chat("gpt-audio", {f"{side}_tokens_details": {"audio_tokens": 600} for side in ("prompt", "completion")}),
        listed("gpt-audio", **COUNTS, input_audio_tokens=600, output_audio_tokens=600),
    ),
    "audio, partly cached": (
        gemini(FLASH, promptTokensDetails=AUDIO, cachedContentTokenCount=8000, cacheTokensDetails=AUDIO[:1]),
        listed(FLASH, **COUNTS, input_audio_tokens=8000, cache_read_tokens=8000, cache_audio_read_tokens=8000),
    ),
    "a drawn image": (
        gemini("gemini-2.5-flash-image", candidatesTokensDetails=[{"modality": "IMAGE", "tokenCount": 900}]),
        listed("gemini-2.5-flash-image", **COUNTS, output_image_tokens=900),
    ),
    "grounding by the search": (gemini(FLASH, ["a", "b"]), listed(FLASH, **COUNTS, web_searches=2)),
    "grounding by the prompt": (gemini("gemini-2.5-flash", ["a", "b"]), listed("gemini-2.5-flash") + 0.035),
    "an advisor": (
        claude(SONNET, iterations=[step("message", 10_000, 1000), step("advisor_message", 10_000, 1000, model=OPUS)]),
        listed(SONNET) + listed(OPUS),
    ),
    "passes that are long only when added up": (
        claude(SONNET, input_tokens=300_000, iterations=[step("message", 150_000, 500)] * 2),
        2 * listed(SONNET, input_tokens=150_000, output_tokens=500),
    ),
    "a compaction on the server": (
        claude(SONNET, iterations=[step("compaction", 195_000, 3000), step("message", 10_000, 1000)]),
        listed(SONNET) + listed(SONNET, input_tokens=195_000, output_tokens=3000),
    ),
    "another model after a refusal": (
        claude(iterations=[step("message", 9000, 0, model=OPUS), step("fallback_message", 10_000, 1000, model=SONNET)]),
        listed(SONNET),
    ),
    "another model after a refusal, in a reply that names the first": (
        claude(iterations=[step("fallback_message", 10_000, 1000, model=SONNET)], server_tool_use=SEARCH),
        listed(SONNET) + 0.01,
    ),
    "Claude's one-hour cache and region, through LiteLLM": (
        chat(
            OPUS,
            {
                "prompt_tokens_details": {
                    "cache_write_tokens": 3000,
                    "cache_creation_token_details": {"ephemeral_1h_input_tokens": 1000},
                },
                "inference_geo": "us",
            },
        ),
        1.1 * listed(OPUS, **COUNTS, cache_write_tokens=3000, cache_write_1h_tokens=1000),
    ),
    "the hour of the request": (chat("deepseek-flash"), listed("deepseek-flash")),
    "a tier with no listed rates": (claude(service_tier="priority"), None),
    "a speed with no listed rates": (claude(SONNET, speed="fast"), None),
    "an unheard-of region": (claude(inference_geo="moon"), None),
    "an advisor with no price": (claude(iterations=[step("advisor_message", 9, 9, model="sage-1")]), None),
    "a cache lifetime with no listed price": (
        chat(usage={"prompt_tokens_details": {"cache_write_tokens": 900, "cache_write_tokens_details": LONG_LIVED}}),
        None,
    ),
    "a tool whose bill the usage leaves out": (responses({"type": "image_generation_call", "id": "ig_1"}), None),
}


@pytest.mark.parametrize(("exchange", "cost"), BILLS.values(), ids=BILLS)
def test_a_request_costs_what_it_was_billed(exchange, cost, tmp_path, monkeypatch):
    (request, response), store = exchange, tmp_path / "store.db"
    conversation = Conversation(window=1_000_000, store=store)
    with monkeypatch.context() as patch:
        patch.setattr("time.time", WHEN.timestamp)
        conversation.record(conversation.fit(request), response)
    log = write(tmp_path / "pairs.jsonl", [{"timestamp": WHEN.isoformat(), "request": request, "response": response}])
    found = {
        "library": conversation.usage.cost_usd,
        "audit of a log": audited(log)[0].totals.spend.cost_usd,
        "audit of the store": audited(store)[0].totals.spend.cost_usd,
        "usage of a log": read_usage(log).totals.cost_usd,
        "usage of the store": read_usage(store).totals.cost_usd,
    }
    assert found == dict.fromkeys(found, cost and pytest.approx(cost))


VERTEX = "aiplatform.googleapis.com/v1/projects/p/locations/l/publishers"
ENDPOINTS = [
    ("api.openai.com/v1/chat/completions", chat("gpt-5.4"), 1),
    ("mtls.api.openai.com/v1/chat/completions", chat("gpt-5.4"), 1),
    ("eu.api.openai.com/v1/chat/completions", chat("gpt-5.4"), 1.1),
    ("mtls-eu.api.openai.com/v1/chat/completions", chat("gpt-5.4-mini"), 1.1),
    ("us.api.openai.com/v1/chat/completions", chat("gpt-5.2"), 1),
    ("us.api.openai.com/v1/chat/completions", chat("gpt-5-mini"), 1),
    ("eu.api.openai.com/v1/chat/completions", chat("gpt-audio"), None),
    (f"{VERTEX}/anthropic/models/claude-opus-4-6:rawPredict", claude("claude-opus-4-6"), 1),
    (f"us-east5-{VERTEX}/anthropic/models/claude-opus-4-6:rawPredict", claude("claude-opus-4-6"), 1.1),
    (f"us-east5-{VERTEX}/anthropic/models/claude-sonnet-4:rawPredict", claude("claude-sonnet-4-20250514"), 1),
    ("aiplatform.eu.rep.googleapis.com/v1/messages", claude("claude-opus-4-6", inference_geo="not_available"), 1.1),
    (f"europe-west4-{VERTEX}/google/models/gemini-2.5-pro:generateContent", gemini("gemini-2.5-pro"), 1),
    (f"europe-west4-{VERTEX}/google/models/gemini-3.5-flash:generateContent", gemini("gemini-3.5-flash"), 1.1),
]


@pytest.mark.parametrize(("url", "exchange", "factor"), ENDPOINTS)
def test_a_regional_endpoint_costs_its_premium(url, exchange, factor, tmp_path, monkeypatch):
    (request, response), store = exchange, tmp_path / "store.db"
    monkeypatch.setattr("time.time", WHEN.timestamp)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=response))
    client = wrap(httpx2.Client(transport=transport), id="job", store=store)
    client.post(f"https://{url}", json=request)
    cost = factor and pytest.approx(factor * listed(request.get("model") or response["modelVersion"]))
    assert (conversation_of(client).usage.cost_usd, read_usage(store).totals.cost_usd) == (cost, cost)


def test_a_summary_pays_the_premium_of_the_endpoint_that_wrote_it():
    def bill(host):
        request, response = chat("gpt-5.4", {"prompt_tokens": 3000})
        response["choices"] = [{"finish_reason": "stop", "message": {"role": "assistant", "content": "Noted."}}]
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=response))
        client = wrap(httpx2.Client(transport=transport), id="job", window=8000)
        history = [{"role": role, "content": words(400)} for role in ("user", "assistant") * 20]
        client.post(f"https://{host}/v1/chat/completions", json=request | {"messages": history + HI})
        return conversation_of(client).usage

    listed, regional = bill("api.openai.com"), bill("eu.api.openai.com")
    assert regional.input_tokens > 3000
    assert regional.cost_usd == pytest.approx(1.1 * listed.cost_usd)


@pytest.mark.parametrize("usage", [None, {}, {"tokens_in": 900}])
def test_an_answer_that_does_not_say_what_it_billed_is_not_free(usage, tmp_path):
    conversation, (request, response) = Conversation(window=8000, store=(store := tmp_path / "store.db")), chat()
    answer = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hello."}}
    conversation.record(conversation.fit(request), response | {"choices": [answer], "usage": usage})
    assert (conversation.usage.requests, conversation.usage.cost_usd) == (1, None)
    assert read_usage(store).totals.cost_usd is audited(store)[0].totals.spend.cost_usd is None


def test_a_deployment_costs_what_the_model_that_answered_does():
    conversation, (request, response) = Conversation(window=8000, provider="azure"), chat("shop-bot")
    conversation.record(conversation.fit(request), response | {"model": "gpt-4o-mini-2024-07-18"})
    assert conversation.usage.cost_usd == pytest.approx(listed("gpt-4o-mini"))


def test_the_model_that_an_audit_is_given_takes_the_place_of_the_one_that_answered(tmp_path):
    conversation, (request, response) = Conversation(store=(store := tmp_path / "store.db")), chat(model="gpt-5")
    conversation.record(conversation.fit(request), response | {"model": "gpt-5"})
    assert audited(store, model="gpt-4o-mini")[0].totals.spend.cost_usd == pytest.approx(listed("gpt-4o-mini"))


OWN = {"model": "house-model", "input_price": 2, "output_price": 8, "cache_read_price": 0, "context_window": 4000}


def test_a_model_gets_its_price_and_window_from_the_configuration():
    store, config = open_store(None), {"models": [OWN]}
    conversation = Conversation(config=config, provider="localhost", store=store)
    request, response = chat("house-model", {"prompt_tokens_details": {"cached_tokens": 4000}})
    conversation.record(conversation.fit(request | {"messages": [{"role": "user", "content": words(9)}]}), response)
    assert conversation.report.window == 4000
    assert conversation.usage.cost_usd == pytest.approx((6000 * 2 + 1000 * 8) / 1e6)


def test_an_entry_for_one_provider_comes_before_the_models_own_entry_and_the_catalogue():
    anywhere = {"model": "gpt-5", "input_price": 1, "output_price": 1, "output_limit": 500}
    config = load_config({"models": [anywhere, anywhere | {"provider": "azure", "input_price": 0}]})
    routes = [Route.resolve(config, provider, "gpt-5", "") for provider in ("azure", "openai")]
    assert [route.prices.rates("gpt-5", route.provider).input for route in routes] == [0, 1e-6]
    assert routes[0].profile.output_limit == 500
    assert ("models.input_price", 0, "configuration: models[1]") in config.explain("azure", "gpt-5")


@pytest.mark.parametrize("entry", [{"input_price": 1}, {"cache_read_price": 1}, {"input_price": -1, "output_price": 1}])
def test_half_a_price_or_a_negative_one_is_refused(entry):
    with pytest.raises(ConfigError, match=r"models\[0\]"):
        load_config({"models": [{"model": "m", **entry}]})
