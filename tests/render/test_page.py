"""The page, in a real browser."""

import json
import re

import pytest

from ctxbudget.audit import audit
from ctxbudget.render.page import page
from tests.support.browser import heights
from tests.support.logs import ClaudeLog, DshLog, chat, every_kind, words, write


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report on some records. The page must ask for nothing else, and raise no complaint."""
    tab, requests, complaints = browser.new_page(offline=True), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))
    path = tmp_path / "report.html"

    def opened(*logs, **options):
        paths = [write(tmp_path / f"log{index}", records) for index, records in enumerate(logs)]
        path.write_text(page(audit(paths, **options)), encoding="utf-8")
        tab.goto(path.as_uri())
        return tab

    yield opened
    tab.close()
    assert (requests, complaints) == ([path.as_uri()], [])


def test_the_chart_stacks_requests_to_scale_against_window_and_trigger(show):
    log = ClaudeLog().user("go").call("m1", "a", fresh=2000).result("a", words(3000)).reply("m2", "b", fresh=5000)
    log.line("system", subtype="compact_boundary").user("summary").reply("m3", "c", fresh=2100)
    tab = show(log, window=10_000)
    window = heights(tab, "window", 0.5)[-1]
    tops = [heights(tab, colour, 0.5)[-1] / window for colour in ("fixed", "tool_results")]
    assert tops == pytest.approx([0.2, 0.5], abs=0.01)
    assert heights(tab, "tool_results", 5 / 6) == []
    assert "compaction" in tab.inner_text(".legend")
    tab.hover(".u-over")
    assert re.match(r"Request 2\s+5,000.*window\s+10,000\s+trigger\s+8,000", tab.inner_text(".tip"), re.DOTALL)
    assert "$0.0275" in tab.inner_text("main")
    assert "Fixed context is over its share of the window" in tab.inner_text("#findings")


def test_text_from_a_log_stays_text(show):
    nasty = "</p><img src=x id=in>"
    body = json.loads(json.dumps(chat(3, nasty + words(500), model=nasty)).replace("look", nasty))
    tab = show([{**body, "id": nasty}], show_content=True)
    assert tab.locator("img, body script").count() == 0
    assert f"Repeated results from {nasty}" in tab.inner_text("#findings")


def test_other_conversations_open_on_a_click_and_a_phone_does_not_scroll_sideways(show):
    tab = show(*every_kind().values())
    tab.set_viewport_size({"width": 375, "height": 700})
    assert not tab.locator("figure").nth(1).is_visible()
    tab.locator("summary").nth(1).click()
    tab.locator("figure").nth(1).locator("canvas").wait_for()
    assert tab.evaluate("document.documentElement.scrollWidth") == 375


def test_a_log_with_only_failures_still_has_a_page(show):
    assert "1 failed request" in show(DshLog().user("a").event("assistant/attempt")).inner_text("main")


def test_a_finding_shows_its_command_as_code_and_where_it_is_worst(show):
    bodies = [{**chat(turns, system=words(5000)), "id": f"<b>{turns}"} for turns in (3, 4)]
    tab = show(bodies, window=10_000)
    assert tab.locator("#findings code").all_inner_texts() == ["ctxbudget tools FILE", "budget.fixed"]
    assert "budget.fixed sets the share. Worst in <b>4." in tab.locator("#findings").inner_text()
