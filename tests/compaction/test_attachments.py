"""An image, file or recording that is removed can be recalled, however it was removed."""

import re
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest

import ctxbudget
from ctxbudget import Conversation
from ctxbudget.engine.fitted import CallContext
from ctxbudget.formats import get_format
from ctxbudget.store.files import CutFiles, files_root
from tests.engine.test_media_limits import pasted, screenshots, shot, shots_in, too_many
from tests.engine.test_retention import long_ago, sweep
from tests.integrations.doors import NAME, PATHS, proxied
from tests.support.chats import assistant, request, text_of, user, words
from tests.support.provider import FORMATS, MODELS
from tests.support.provider_server import ProviderServer


def within_reach(recall, sent):
    """The shots behind the references in a request, and behind those in the texts that they give."""
    texts = [recall(ref) for ref in re.findall(r'ref[ =]"(\w{16})"', text_of(sent))]
    return shots_in(texts + [recall(ref) for ref in re.findall(r'ref "(\w{16})"', "".join(texts))])


def album(format, pictures=6):
    wire = get_format(format)
    turns = [(pasted(format, f"Screen {n}.", shot(n)), wire.reply_message(words(300))) for n in range(pictures)]
    history = [*(each for turn in turns for each in turn), wire.user_message("Which is best?")]
    return {**wire.blank_request(MODELS[format]), wire.history_key: history}


@pytest.mark.parametrize("how", ["limit", "checkpoint"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_picture_is_sent_or_can_be_recalled(format, how):
    chat = Conversation(window=200_000, format=format)
    sent = chat.recover(album(format), too_many(2)) if how == "limit" else chat.compact(album(format))
    assert len(shots_in(sent)) < 3
    assert sorted(shots_in(sent) + within_reach(chat.recall, sent)) == list(range(6))


@pytest.mark.parametrize("window", [2500, 20_000], ids=["clamped", "pruned"])
def test_a_results_screenshots_can_be_recalled(window):
    given = screenshots(1 if window == 2500 else 14)
    if window == 2500:
        given["messages"][-1]["content"][0]["content"] += pasted("anthropic", "And.", shot(2))["content"]
    chat = Conversation(window=window)
    sent = chat.fit(given)
    assert "attachments were removed" in text_of(sent)
    assert sorted(shots_in(sent) + within_reach(chat.recall, sent)) == shots_in(given)


def test_the_report_names_an_attachment_and_the_model_is_never_given_its_base64():
    chat, linked = Conversation(window=200_000), {"type": "image_url", "image_url": {"url": "https://a.test/1.png"}}
    history = user([linked]), assistant("A."), pasted("openai-chat", "B?", shot(1)), assistant("B.")
    chat.recover(request(*history, pasted("openai-chat", "C?", shot(2))), too_many(1))
    assert list(map(chat.recall, chat.report.refs)) == ["https://a.test/1.png", f"data:image/png;base64,{shot(1)}"]
    ref, (recall, _) = chat.report.refs[1], ctxbudget.tools_for(chat)
    assert recall(ref) == chat.run_tool("recall", {"ref": ref})
    assert recall(ref).startswith("Error: that is an attachment")


def test_an_agent_gets_a_file_and_a_person_the_bytes_until_the_conversation_is_forgotten(tmp_path):
    store = str(tmp_path / "s.db")
    engine, files = Conversation(store=store, id="a").engine, CutFiles.of(files_root(store), tmp_path)
    sent = engine.recover(engine.fit(screenshots(3), CallContext(files=files)), too_many(2)).sent
    first = Path(re.search(r"kept as (.+?\.png)", text_of(sent))[1])
    show = [sys.executable, "-m", "ctxbudget", "show", first.stem, "--store", store]
    assert first.read_bytes() == subprocess.run(show, capture_output=True).stdout == b64decode(shot(1))
    ctxbudget.open_store(store).delete("another")
    assert first.exists()
    ctxbudget.open_store(store).delete("a")
    assert not list(files.folder.iterdir())


def test_retention_spares_the_pictures_behind_an_unnamed_conversations_checkpoint(monkeypatch):
    store, given = ctxbudget.open_store(None), album("anthropic")
    long_ago(monkeypatch)
    Conversation(store=store).compact(given)
    monkeypatch.undo()
    sent = (chat := Conversation(store=store)).fit(given)
    sweep(store)
    assert within_reach(chat.recall, sent) == list(range(6))


def test_the_proxy_gives_a_picture_back_to_its_own_conversation_only():
    with ProviderServer() as server, proxied(server.url, window=20_000) as client:
        client.post(PATHS["anthropic"], json=screenshots(14), headers={NAME: "a"}).raise_for_status()
        sent = server.providers["anthropic"].last_turn
        mine, others = (
            within_reach(lambda ref, name=name: client.get(f"/_ctxbudget/conversations/{name}/recall/{ref}").text, sent)
            for name in "ab"
        )
    assert 1 in mine and not others
