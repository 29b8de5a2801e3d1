"""The formats against requests, responses and errors that providers really exchanged."""

import json

import pytest
import zstandard

from ctxbudget.formats import FORMATS, classify, detect_format, read_reply


@pytest.fixture(scope="module")
def rows(data):
    with zstandard.open(data / "usage/requests.jsonl.zst", "rt", encoding="utf-8", newline="\n") as lines:
        return [json.loads(line) for line in lines]


def test_every_response_gives_the_input_that_was_billed(rows):
    replies = [(row, read_reply(FORMATS[row["format"]], row.get("sse") or row["response"])) for row in rows]
    assert [row["id"] for row, reply in replies if reply.context != row["input_tokens"]] == []
    assert [row["id"] for row, reply in replies if reply.usage.prompt < reply.context] == []


def test_every_request_is_recognised(rows):
    wrong = [row["id"] for row in rows if detect_format(row["request"], row["provider"]).name != row["format"]]
    assert wrong == []


def test_every_block_of_every_request_is_understood(rows):
    for row in rows:
        format = FORMATS[row["format"]]
        messages = format.messages(row["request"])
        header = format.header(row["request"], messages[: format.lead(messages)])
        parts = [part for message in messages for part in format.item(message).parts]
        parts += [inner for part in parts for inner in part.nested]
        assert [part.name for part in parts if part.kind == "other"] == [], row["id"]
        assert bool(header.tools) == ("tools" in row["tags"]), row["id"]
        assert any(part.kind == "result" for part in parts) == ("tool_results" in row["tags"]), row["id"]


def test_every_error_is_classified_with_its_figures(data):
    for line in (data / "usage/overflow_errors.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        refusal = classify(row["body"])
        found = refusal and (refusal.kind, refusal.limit, refusal.input_tokens, refusal.output_tokens)
        stated = ("overflow", row["limit"], row["input_tokens"], row["output_tokens_requested"])
        assert found == (stated if row["overflow"] else None), row["id"]
        assert not refusal or refusal.counts_output == bool(row["output_tokens_requested"]), row["id"]
