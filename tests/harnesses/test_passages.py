import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxbudget import measure
from ctxbudget.formats.view import Item, Part
from ctxbudget.harnesses.passages import BUILT_IN
from tests.support.chats import request, system, user, words

DOCS = "Returns are taken for thirty days." + words(200)
ASKED = "I choose express delivery."

TEMPLATES = {
    "tags": f"<documents>\n{DOCS}\n</documents>\n\n{ASKED}",
    "tags after": f'{ASKED}\n<source id="1">{DOCS}</source>\n<source id="2">{DOCS}</source>',
    "question first": f"Answer from the context.\nQuestion: {ASKED}\nContext: {DOCS}\nQuestion: Is it free?\nAnswer:",
    "question last": f"Context:\n{DOCS}\nQuestion: Is it free?\nAnswer: Yes.\n\nQuestion: {ASKED}",
    "langchain": f"Use the following pieces of context to answer.\n\n{DOCS}\n\nQuestion: {ASKED}\nHelpful Answer:",
    "llamaindex": f"Context information is below.\n-----------\n{DOCS}\n-----------\nQuery: {ASKED}\nAnswer: ",
    "langchain4j": f"{ASKED}\n\nAnswer using the following information:\n{DOCS}",
    "chinese": f"已知信息：\n{DOCS}\n\n问题：{ASKED}",
}


def message(*texts):
    return Item("user", tuple(Part("text", text) for text in texts))


@pytest.mark.parametrize("text", TEMPLATES.values(), ids=TEMPLATES)
def test_a_templates_documents_are_retrieved_and_the_customers_sentence_is_not(text):
    own = BUILT_IN.own_words(message(text))
    assert ASKED in own
    assert "thirty days" not in own
    assert "Is it free" not in own
    measured = measure(request(user(text)))
    assert measured.retrieved > 200
    assert measured.conversation < 50


@pytest.mark.parametrize("prompt", [f"Be brief.\n<context>\n{DOCS}\n</context>", f"Be brief.\n\nContext:\n{DOCS}"])
def test_documents_in_the_system_prompt_are_retrieved(prompt):
    measured = measure(request(system(prompt), user("Hi")))
    assert measured.retrieved > 200 > 10 * measured.fixed
    assert measured.total == measure(request(system(prompt.replace("ontext", "ontent")), user("Hi"))).total


@pytest.mark.parametrize(
    "text",
    [
        "Context: we are moving to a new queue." + words(300) + " Never touch the tax tables.",
        "Wrap it in <context> and </context>, please.",
        "<documents> is a tag that I never close.",
        "Why does <system-reminder>this</system-reminder> show up in my log?",
        "  Indented, and with a line end.\n",
    ],
)
def test_what_a_person_writes_stays_theirs(text):
    assert BUILT_IN.own_words(message(text)) == text


@pytest.mark.parametrize(
    "injected",
    [
        "<system-reminder>\nToday is Monday.\n</system-reminder>",
        "<local-command-stdout>12 files</local-command-stdout>",
        "Base directory for this skill: skills/commit\n\nCommit often.",
        "# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>\nTest first.\n</INSTRUCTIONS>",
        "<environment_context>\n  <cwd>/repo</cwd>\n</environment_context>",
        "<session_context>\nIt is Monday.\n</session_context>",
        "<current_datetime>2027-01-04</current_datetime>",
        "<environment_details>\n# Open tabs\n</environment_details>",
        "<tool_response>\n42\n</tool_response>",
        "Observation: 42",
    ],
)
def test_what_a_harness_adds_is_not_the_users(injected):
    assert BUILT_IN.own_words(message(injected, "Fix the build.")) == "Fix the build."


def test_an_observation_is_the_users_where_the_assistant_called_nothing():
    said, before = message("Observation: it is slow."), Item("assistant", (Part("text", "How is it going?"),))
    assert [each.kind for each in BUILT_IN.of_item(said, before)[0]] == ["user"]


SCRAPS = [
    *TEMPLATES.values(),
    *(
        "<system-reminder>\n",
        "</system-reminder>",
        "<doc>",
        "</doc>",
        "\n",
        "[read_file for 'a'] Result:",
        "<feedback>",
    ),
    *("The user sent a new message while you were working:\n", "Wall time 1 seconds\nOutput:\n", "Context:", "é"),
]


@given(st.lists(st.sampled_from(SCRAPS), max_size=8).map("".join))
def test_the_passages_of_a_text_add_up_to_it(text):
    for passages in (BUILT_IN.of_result(text), BUILT_IN.of_item(message(text))[0]):
        assert "".join(each.text for each in passages) == text


def test_a_header_is_found_after_a_long_command():
    header = f"Command: {'make ' * 500}\nChunk ID: a1\nWall time: 1 seconds\n"
    assert BUILT_IN.of_result(header + "built")[0][:2] == ("reminder", header)


def test_a_checkpoint_is_not_a_document_for_what_it_quotes():
    assert measure(request(user(f"<cb:checkpoint>\n{TEMPLATES['tags']}\n</cb:checkpoint>"))).retrieved == 0
