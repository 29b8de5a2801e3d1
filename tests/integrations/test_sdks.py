"""Wrapped clients of boto3, AnthropicBedrock, Ollama and google-genai. Each test needs the private names they use."""

import asyncio
import base64
import gc
import inspect
import io
import json
import re

import anthropic
import boto3
import httpx2
import ollama
import openai
import pytest
from botocore.eventstream import EventStreamBuffer
from botocore.exceptions import EventStreamError, ParamValidationError
from google import genai
from google.oauth2.credentials import Credentials

import ctxbudget
from ctxbudget.integrations import tenancy
from tests.integrations.doors import HELLO, NAME, PATHS, keeps_decisions, proxied
from tests.support import clients
from tests.support.agent import Agent
from tests.support.provider import MODELS, Provider
from tests.support.provider_aws import KEYS
from tests.support.provider_prompt import BEDROCK, CLAUDE, GEMINI, OLLAMA
from tests.support.provider_server import ProviderServer

WINDOW = 12_000
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest.fixture
def server():
    with ProviderServer() as running:
        yield running


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("way", clients.WAYS.values(), ids=clients.WAYS)
def test_a_run_past_a_wrong_window_is_fitted_recovered_summarised_and_billed(way, streams):
    provider = Provider(way.format, window=WINDOW, errors_in_stream=streams)
    with ProviderServer(provider) as server:
        client = ctxbudget.wrap(way.client(server.url), window=64_000, id="shop")
        agent = Agent(way.format, thinking="adaptive").run(way.sender(client, provider, streams), turns=30)
    usage = ctxbudget.conversation_of(client).usage
    assert len(provider.rejections) <= 1
    assert keeps_decisions(agent, provider)
    assert any(exchange.summary for exchange in provider.log)
    assert (usage.requests, usage.input_tokens) == (len(provider.log), sum(each.tokens for each in provider.log))


@pytest.mark.parametrize("way", clients.WAYS.values(), ids=clients.WAYS)
def test_a_request_that_needs_nothing_is_unchanged_and_the_original_is_left_alone(server, way):
    plain, request, provider = way.client(server.url), Agent(way.format).request(), server.providers[way.format]
    wrapped = ctxbudget.wrap(plain, window=WINDOW, id="a")
    way.sender(wrapped, provider)(request)
    ctxbudget.conversation_of(wrapped).pin("shipping", "Express.")
    way.sender(plain, provider)(request)
    way.sender(wrapped, provider)(request)
    untouched, bare, pinned = server.received
    assert (untouched.path, untouched.body) == (bare.path, bare.body)
    assert b"Express." in pinned.body
    assert isinstance(wrapped, type(plain))
    with pytest.raises(ctxbudget.ConfigError, match="wrapped already"):
        ctxbudget.wrap(wrapped)


@pytest.mark.parametrize("way", clients.WAYS.values(), ids=clients.WAYS)
def test_another_key_does_not_see_a_names_facts(server, way, tmp_path):
    one, other, again = (
        ctxbudget.wrap(way.client(server.url, key), store=tmp_path / "s.db", id="ann") for key in (*KEYS, *KEYS)[:3]
    )
    ctxbudget.conversation_of(one).pin("shipping", "Express.")
    for client in (other, again):
        way.sender(client, server.providers[way.format])(Agent(way.format).request())
    assert [b"Express." in each.body for each in server.received] == [False, True]
    assert not ctxbudget.conversation_of(other).facts


@pytest.mark.parametrize("way", clients.WAYS.values(), ids=clients.WAYS)
def test_what_cannot_fit_is_the_librarys_own_error(server, way):
    agent, client = Agent(way.format), ctxbudget.wrap(way.client(server.url), window=2000)
    agent.say("word " * 3000)
    with pytest.raises(Exception, match=r"needs at least .* and the window is 2,000") as caught:
        way.sender(client, server.providers[way.format])(agent.request())
    assert not type(caught.value).__module__.startswith(("ctxbudget", "builtins"))
    assert not server.received


def screenshot_request():
    result = {
        "toolUseId": "t1",
        "content": [{"text": "word " * 9000}, {"image": {"format": "png", "source": {"bytes": PNG}}}],
    }
    request = Agent(BEDROCK, markers=False).request()
    request["messages"] += [
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "t1", "name": "read_file", "input": {"bytes": "AA"}}}],
        },
        {"role": "user", "content": [{"toolResult": result}]},
    ]
    return request


@pytest.mark.parametrize("how", ["wrap", "fit"])
def test_raw_bytes_in_an_edited_message_arrive_as_they_were(server, how):
    client = clients.bedrock(server.url)
    if how == "wrap":
        ctxbudget.wrap(client, window=WINDOW).converse(**screenshot_request())
    else:
        client.converse(**ctxbudget.Conversation(window=WINDOW).fit(screenshot_request()))
    _, call, answer = server.providers[BEDROCK].requests[-1]["messages"]
    text, image = answer["content"][0]["toolResult"]["content"]
    assert len(text["text"]) < 9000
    assert base64.b64decode(image["image"]["source"]["bytes"]) == PNG
    assert call["content"][0]["toolUse"]["input"] == {"bytes": "AA"}


def test_converse_names_its_conversation_in_metadata_that_is_not_sent(server):
    client = ctxbudget.wrap(clients.bedrock(server.url))
    ctxbudget.conversation_of(client, "ann").pin("shipping", "Express.")
    response = client.converse(**Agent(BEDROCK).request(), requestMetadata={NAME: "ann", "team": "shop"})
    assert b"Express." in server.received[0].body
    assert json.loads(server.received[0].body)["requestMetadata"] == {"team": "shop"}
    assert response["ResponseMetadata"]["HTTPHeaders"]["x-ctxbudget-action"] == "edited"


def test_boto3s_own_errors_reach_the_caller(server):
    client, request = ctxbudget.wrap(clients.bedrock(server.url), window=WINDOW), Agent(BEDROCK).request()
    with pytest.raises(ParamValidationError):
        client.converse(**request | {"messages": [{"role": "user", "content": object()}]})
    orphan = {"role": "user", "content": [{"toolResult": {"toolUseId": "t1", "content": []}}]}
    with pytest.raises(client.exceptions.ValidationException, match="unexpected `tool_use_id`"):
        client.converse(**request | {"messages": [orphan]})
    server.providers[BEDROCK].errors_in_stream = True
    with pytest.raises(EventStreamError, match="unexpected `tool_use_id`"):
        list(client.converse_stream(**request | {"messages": [orphan]})["stream"])


def test_invoke_model_takes_a_file_and_passes_other_models_on(server, caplog):
    client = ctxbudget.wrap(clients.bedrock(server.url), window=WINDOW, id="a")
    ctxbudget.conversation_of(client).pin("shipping", "Express.")
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 50, "messages": HELLO["messages"]}
    client.invoke_model(modelId=MODELS[BEDROCK], body=io.BytesIO(json.dumps(body).encode()))
    for model in ("meta.llama3-70b", "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1") * 2:
        with pytest.raises(client.exceptions.ValidationException):
            client.invoke_model(modelId=model, body=json.dumps(HELLO))
    assert [b"Express." in each.body for each in server.received] == [True] + [False] * 4
    assert len(caplog.records) == 2


def test_a_boto3_stream_that_is_closed_early_is_billed(server):
    client = ctxbudget.wrap(clients.bedrock(server.url), window=WINDOW, id="a")
    stream = client.converse_stream(**Agent(BEDROCK).request())["stream"]
    assert next(iter(stream)) == {"messageStart": {"role": "assistant"}}
    stream.close()
    assert ctxbudget.conversation_of(client).usage.requests == 1


def test_only_the_runtime_client_of_boto3_is_taken(server):
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    with pytest.raises(ctxbudget.ConfigError, match="bedrock-runtime client, not sts"):
        ctxbudget.wrap(boto3.client("sts", endpoint_url=server.url, **keys))


def test_a_copy_of_anthropic_bedrock_signs_with_its_own_key(server):
    client = ctxbudget.wrap(clients.anthropic_bedrock(server.url), window=WINDOW, id="a")
    copy = client.with_options(aws_access_key="AKIDOTHER", aws_secret_key=KEYS["AKIDOTHER"])
    ctxbudget.conversation_of(copy).pin("shipping", "Express.")
    copy.messages.create(**Agent(CLAUDE).request())
    assert b"Express." in server.received[0].body
    assert "Credential=AKIDOTHER/" in server.received[0].headers["authorization"]


def test_the_async_clients_are_fitted_too(server):
    bedrock = clients.anthropic_bedrock(server.url, kind=anthropic.AsyncAnthropicBedrock)
    plain = bedrock, ollama.AsyncClient(server.url), clients.gemini(server.url)
    wrapped = claude, local, gemini = [ctxbudget.wrap(client, window=WINDOW, id="a") for client in plain]
    for client in wrapped:
        ctxbudget.conversation_of(client).pin("shipping", "Express.")

    async def run():
        await claude.messages.create(**Agent(CLAUDE).request())
        assert [chunk async for chunk in await local.chat(**Agent(OLLAMA).request() | {"stream": True})]
        await gemini.aio.models.generate_content(model=MODELS[GEMINI], contents="Hi")

    asyncio.run(run())
    assert [b"Express." in each.body for each in server.received] == [True] * 3
    assert [ctxbudget.conversation_of(client).usage.requests for client in wrapped] == [1] * 3


def test_a_vertex_client_keeps_its_project_and_outlives_the_original(server):
    place = {"vertexai": True, "project": "shop", "location": "us-east1", "http_options": {"base_url": server.url}}
    client = ctxbudget.wrap(genai.Client(credentials=Credentials("token-a"), **place), id="a")
    gc.collect()
    ctxbudget.conversation_of(client).pin("shipping", "Express.")
    client.models.generate_content(model=MODELS[GEMINI], contents="Hi")
    (received,) = server.received
    assert received.path.startswith("/v1beta1/projects/shop/locations/us-east1/")
    assert (received.headers["authorization"], b"Express." in received.body) == ("Bearer token-a", True)


def test_claude_on_google_cloud_keeps_its_facts_when_its_token_is_renewed(server):
    credentials = Credentials("token-a")
    client = ctxbudget.wrap(anthropic.AnthropicGoogleCloud(base_url=server.url, credentials=credentials), id="a")
    ctxbudget.conversation_of(client).pin("shipping", "Express.")
    for token in ("token-a", "token-b"):
        credentials.token = token
        client.messages.create(**Agent(CLAUDE).request())
    assert [b"Express." in each.body for each in server.received] == [True] * 2


def test_a_wrapped_client_shares_the_originals_cookies(server):
    plain = httpx2.Client(base_url=server.url)
    wrapped = ctxbudget.wrap(plain)
    plain.cookies.set("lane", "7")
    wrapped.post("/v1/chat/completions", json=HELLO)
    assert server.received[0].headers["cookie"] == "lane=7"


def test_the_private_names_that_tell_owners_apart_are_still_there(server):
    token = lambda: "token"  # noqa: E731
    azure = {"azure_endpoint": server.url, "api_version": "1"}
    holders = {
        "_api_key_provider": openai.OpenAI(base_url=server.url, api_key=token),
        "_azure_ad_token_provider": openai.AzureOpenAI(**azure, azure_ad_token_provider=token),
        "_azure_ad_token": openai.AzureOpenAI(**azure, azure_ad_token="token"),
        "_bedrock_token_provider": openai.BedrockOpenAI(base_url=server.url, bedrock_token_provider=token),
        "_creds_state": anthropic.AnthropicGoogleCloud(base_url=server.url, token_provider=token),
    }
    assert [name for name, client in holders.items() if not getattr(client, name)] == []
    assert set(re.findall(r'"(_\w+)"', inspect.getsource(tenancy))) == {*holders, "_client"}


def converse_over_http(http, request, streams):
    """boto3 sends a bearer token only over HTTPS."""
    body = {key: value for key, value in request.items() if key != "modelId"}
    response = http.post(PATHS[BEDROCK] + "-stream" * streams, json=body)
    assert response.is_success, response.json()["message"]
    if not streams:
        return response.json()
    frames = EventStreamBuffer()
    frames.add_data(response.content)
    return list(frames)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("name", ["converse", "AnthropicBedrock", "ollama"])
def test_the_proxy_serves_ollama_and_bedrock_with_a_bearer_token(name, streams):
    way = clients.WAYS[name]._replace(call=converse_over_http) if name == "converse" else clients.WAYS[name]
    provider = Provider(way.format, window=WINDOW, errors_in_stream=streams)
    with ProviderServer(provider) as server, proxied(server.url, window=64_000) as proxy:
        url = str(proxy.base_url)
        claude = anthropic.AnthropicBedrock(base_url=url, api_key="token-a", aws_region="us-east-1")
        client = {"converse": proxy, "AnthropicBedrock": claude, "ollama": clients.local(url)}[name]
        agent = Agent(way.format).run(way.sender(client, provider, streams), turns=25)
        agent.say("word " * 70_000)
        with pytest.raises(Exception, match=r"needs at least") as caught:
            way.sender(client, provider)(agent.request())
    assert len(provider.rejections) <= 1
    assert keeps_decisions(agent, provider)
    assert any(exchange.summary for exchange in provider.log)
    assert name != "ollama" or isinstance(caught.value.error, str)


def test_the_proxy_meters_a_signed_request_and_says_once_that_it_cannot_fit_it(server, caplog):
    with proxied(server.url, window=WINDOW) as proxy:
        for _ in range(2):
            signed = {"authorization": "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/x"}
            response = proxy.post("/v1/chat/completions", json=HELLO, headers=signed)
    assert response.headers["x-ctxbudget-action"] == "observed"
    assert caplog.text.count("under an AWS signature") == 1


@pytest.mark.parametrize(
    ("make", "format"),
    [
        (lambda: openai.OpenAI(api_key="k"), "openai-chat"),
        (lambda: anthropic.Anthropic(api_key="k"), CLAUDE),
        (lambda: genai.Client(api_key="k"), GEMINI),
        (
            lambda: boto3.client("bedrock-runtime", "us-east-1", aws_access_key_id="a", aws_secret_access_key="b"),
            BEDROCK,
        ),
    ],
)
def test_the_models_tools_are_in_the_clients_format_before_any_request(make, format):
    chat = ctxbudget.conversation_of(ctxbudget.wrap(make(), id="order"))
    assert chat.tool_definitions() == ctxbudget.Conversation().tool_definitions(format)
