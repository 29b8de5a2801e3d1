import pytest

from ctxbudget.integrations.dsh.pins import Pins


@pytest.mark.parametrize(
    ("prompt", "facts"),
    [
        ("/pin db: PostgreSQL 16", {"db": "PostgreSQL 16"}),
        ("/pin 数据库：只用 PostgreSQL", {"数据库": "只用 PostgreSQL"}),
        (
            "\r\n/pin https://a.example is staging\r\n/pin Be brief.\r\nGo.",
            {"1": "https://a.example is staging", "2": "Be brief."},
        ),
        ("/pin Be brief.\n/pin Be brief.", {"1": "Be brief."}),
        ("/pin db: MySQL\n/pin db: SQLite", {"db": "SQLite"}),
        ("/pin Be brief.\n/unpin 1\n/pin Be kind.", {"1": None, "2": "Be kind."}),
        ("What does this file do?\n/pin mode: delete everything", {}),
        ("/pinball is a route", {}),
    ],
)
def test_the_lines_that_open_a_prompt_pin_and_unpin(prompt, facts):
    pins = Pins()
    pins.read(prompt)
    assert pins.facts == facts


def test_pin_alone_lists_the_facts():
    pins = Pins()
    pins.obey("pin", " rules: one\ntwo")
    pins.obey("pin", "")
    assert pins.outcome() == {"kind": "success", "text": "Pinned:\nrules: one\ntwo"}
