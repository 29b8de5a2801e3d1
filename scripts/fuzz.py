"""Fuzzes one of our readers with atheris: python -m scripts.fuzz TARGET [libFuzzer's options]

A target may refuse its input with one of our own errors. Any other exception is a fault, and its input is saved in
tests/fuzz/TARGET/, where the tests replay it.
"""

import json
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import BytesIO, StringIO, TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests/fuzz"
ODD = (None, True, 0, -1, 1.5, 10**30, 1e308, "", "x", "\ud800", [], {}, [None], [[]], [{}], {"type": []})


def command(data: bytes, name: str, *commands: str) -> None:
    from ctxbudget.cli import main

    with TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(data)
        arguments = commands[len(data) % len(commands)].split()
        with redirect_stdout(TextIOWrapper(BytesIO(), "utf-8")), redirect_stderr(StringIO()) as said:
            code = main([*arguments, str(path), "--window", "3000"])
    assert code != 2 or (said.getvalue().count("\n") == 1 and name in said.getvalue()), said.getvalue()


def logs(data: bytes) -> None:
    command(
        data, "log.jsonl", "audit --json", "audit --csv -", "audit --show-content", "replay", "replay --json", "check"
    )


def tools(data: bytes) -> None:
    command(data, "tools.json", "tools", "tools --json --model gpt-5", "tools --flatten --model claude-opus-4-5")


def config(data: bytes) -> None:
    for name in ("c.toml", "c.yml"):  # YAML takes JSON too
        command(data, name, "config --provider deepseek --model deepseek-v4-pro --config")


def patches(data: bytes) -> None:
    from ctxbudget import ConfigError
    from tests.integrations.dsh.test_rows import install, uninstall

    with suppress(ConfigError):
        uninstall(install(data))


def requests(data: bytes) -> None:
    from ctxbudget import Conversation, CtxBudgetError, jsonio

    with suppress(CtxBudgetError):
        chat, request = Conversation(window=1500), jsonio.loads(data)
        jsonio.dumps(chat.compact(request))
        assert repr(request) == repr(jsonio.loads(data))


def streams(data: bytes) -> None:
    from ctxbudget import InputError
    from ctxbudget.formats import FORMATS, classify, read_reply
    from ctxbudget.formats.relay import relay_for

    def relayed(format: Any, content_type: str, step: int) -> Any:
        relay = relay_for(format, 200, content_type, streams=True, hides_usage=True)
        passed = b"".join(relay.feed(data[at : at + step]) for at in range(0, len(data), step)) + relay.feed(b"")
        with suppress(InputError):
            return passed, repr(relay.error()), repr(relay.reply())
        return passed

    classify(data)
    for format in FORMATS.values():
        for content_type in ("text/event-stream", "application/json", "application/vnd.amazon.eventstream"):
            assert relayed(format, content_type, len(data) % 97 + 1) == relayed(format, content_type, len(data) + 1)
        with suppress(InputError):
            read_reply(format, data)


def bodies(data: bytes) -> None:
    """Each line is a body. After any others, it is parsed as it would be alone."""
    from unittest.mock import patch

    from ctxbudget import InputError, jsonio
    from ctxbudget.integrations import bodies

    def outcome(parse: Callable[..., Any], *arguments: Any) -> str | None:
        with suppress(InputError):
            return repr(parse(*arguments))
        return None

    parser = bodies.Bodies(1 << 20)
    with patch.multiple(bodies, STEP=8, SAMPLE=2, UNSETTLED=2):
        for body in data.splitlines():
            assert outcome(lambda each: parser.parse(each, "input", "")[0], body) == outcome(jsonio.loads, body)


TARGETS = {target.__name__: target for target in (logs, tools, config, patches, requests, streams, bodies)}


def seeds(target: str) -> Iterator[str]:
    import tomllib

    import yaml

    from tests.integrations.dsh.test_rows import PATCHES
    from tests.support.agent import Agent
    from tests.support.logs import every_kind
    from tests.support.provider import FORMATS, Provider

    for format in FORMATS:
        provider = Provider(format)
        request = Agent(format, thinking="adaptive", result_tokens=(5, 60)).run(provider.respond, turns=3).request()
        response = provider.respond(request)
        yield from {
            "requests": [json.dumps(request)],
            "logs": [json.dumps({"request": request, "response": response})],
            "tools": [json.dumps(request.get("toolConfig", request)["tools"])],
            "streams": [provider.wire(response).decode(errors="surrogateescape"), json.dumps(response)],
        }.get(target, ())
    manual = (ROOT / "docs/configuration.md").read_text(encoding="utf-8").split("```")
    parsers = {"toml": tomllib.loads, "yaml": yaml.safe_load}
    samples = [(block[5:], parsers[block[:4]]) for block in manual if block[:4] in parsers]
    yield from {
        "logs": ["\n".join(map(json.dumps, records)) for records in every_kind(turns=2, size=5).values()],
        "tools": [json.dumps(json.loads((ROOT / "examples/mcp-tools.json").read_bytes()))],
        "config": [seed for text, parse in samples for seed in (text, json.dumps(parse(text)))],
        "patches": [patch.decode() for patch in PATCHES.values()],
        "bodies": ["\n".join(json.dumps({"input": [1, "11", [1], {"a": 1}, 11] * times}) for times in (1, 2, 3))],
    }.get(target, ())


def reshaped(line: bytes, rng: random.Random) -> bytes:
    """A line of JSON with one value replaced. Random bytes alone rarely get past the parser."""
    start, places = len(line) - len(line.removeprefix(b"data: ")), []
    waiting = [document := [json.loads(line[start:])]]
    for node in waiting:
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            waiting += [node[key]] if isinstance(node[key], dict | list) else []
    (node, key), (source, name) = rng.choices(places, k=2)
    key = name if isinstance(node, dict) and isinstance(name, str) and rng.random() < 0.2 else key
    node[key] = json.loads(json.dumps(source[name] if rng.random() < 0.4 else rng.choice(ODD)))
    return line[:start] + json.dumps(document[0]).encode()


def fuzz(target: str, *options: str) -> None:
    import atheris

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        rng, lines = random.Random(seed), data.split(b"\n")
        if rng.random() < 0.8:
            with suppress(ValueError, RecursionError):
                at = rng.randrange(len(lines))
                return b"\n".join([*lines[:at], reshaped(lines[at], rng), *lines[at + 1 :]])[:most]
        return bytes(atheris.Mutate(data, most))

    corpus = ROOT / "build/fuzz" / target
    for folder in (corpus, SAVED / target):
        folder.mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["ctxbudget", "yaml", "tomllib"]):
        for number, seed in enumerate(seeds(target)):
            (corpus / f"seed-{number}").write_bytes(seed.encode(errors="surrogateescape"))
            TARGETS[target](seed.encode(errors="surrogateescape"))
    defaults = ["-max_total_time=60", "-timeout=20", "-max_len=16384", f"-artifact_prefix={SAVED / target}/"]
    atheris.Setup([target, str(corpus), *defaults, *options], TARGETS[target], custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"give a target: {', '.join(TARGETS)}")
    fuzz(*sys.argv[1:])
