"""What the page says of a conversation: whether it is active, its sizes, and commands to paste."""

import html
import re
from datetime import UTC, datetime, timedelta

from ctxbudget.audit import findings
from ctxbudget.cli import main
from ctxbudget.status.runs import announced
from ctxbudget.store import LOCAL
from ctxbudget.store.files import files_root
from ctxbudget.ui.shown import is_active
from tests.support.billed import reply, stored
from tests.support.commands import pasted
from tests.support.logs import write
from tests.support.provider_prompt import CLAUDE
from tests.ui.pages import library, only_strand, serving
from tests.ui.test_contents import run


def ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()


def active(opened):
    opened.refresh(patience=-60)
    return {each.name for each in opened.now.conversations.values() if is_active(each)}


def test_a_session_is_active_no_longer_once_its_run_has_ended(tmp_path):
    store, log = tmp_path / "s.db", write(tmp_path / "s.jsonl", [reply(1, time=ago(0))])
    stored(store, time=ago(0), tenant=LOCAL, name="chat-1", run="r")
    stored(store, 20, time=ago(0), tenant=LOCAL, name="no log", run="r")
    stored(store, 30, time=ago(0), name="served", run="p")
    with announced(files_root(store), "r", "An agent"):
        assert active(opened := library(store, log)) == {"s1", "no log", "served"}
    assert active(opened) == {"served"}


def test_a_session_that_is_resumed_without_ctxbudget_is_active_again(tmp_path):
    store = stored(tmp_path / "s.db", time=ago(600), tenant=LOCAL, name="s1", run="r")
    log = write(tmp_path / "s.jsonl", [reply(1, time=ago(600)), reply(2, 5000, time=ago(0))])
    assert active(library(store, log)) == {"s1"}


def test_sizes_are_labelled_and_the_printed_command_works_in_another_folder(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "my &amp; app").mkdir()
    chat, _, _ = run(folder, CLAUDE)
    monkeypatch.chdir(folder)
    monkeypatch.setitem(findings._BREAKS, "compaction", ("it was compacted", "Raise `--window`."))
    strand = only_strand("s.db")
    ref = next(ref for noted in strand.noted.values() for ref in noted.row.refs)
    whole = chat.engine.state.original(ref)
    event = next(each for each in reversed(strand.events) if each.row.change == "compaction" and each.broke)
    with serving("s.db") as server:
        found = server.client.get("search", params={"id": "a", "q": whole[len(whole) // 2 :][:60]}).text
        listed = server.client.get("conversation?id=a").text
        banner = re.search(r'<p id="broke".*?</p>', server.client.get(f"request?id=a&n={event.row.number}").text, re.S)
    assert f"{event.row.total / 1000:.1f}k sent<br>previous request {event.before / 1000:.1f}k" in listed
    assert "<code>--window</code>" in banner[0] and "`" not in banner[0]
    monkeypatch.chdir(tmp_path)
    assert main(pasted(html.unescape(re.search(r"<code>(ctxbudget show .*?)</code>", found)[1]))) == 0
    assert capsys.readouterr().out == whole
