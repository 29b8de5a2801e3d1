"""What is common to applications with no harness of their own: RAG templates, and tool output that is sent as text."""

from collections.abc import Iterator

from ctxbudget.harnesses.conventions import Conventions, Kind, Marker, between, tag

_DOCUMENT_TAGS = (
    r"doc(?:ument)?s? Documents? context Context sources? passages? references knowledge\w* search.results? "
    r"retrieved[\w-]* kb[\w-]* chunks? excerpts?"
)
_ASKS = (
    "(?:User |Customer )?(?:[Qq]uestion|[Qq]uery)|QUESTION|Q|(?:User|Customer)(?: message)?"
    "|Frage|Pregunta|Pergunta|Domanda|Вопрос|用户问题|问题|質問|질문"
)
_ANSWER = r"(?:(?:Helpful )?Answer|ANSWER|Antwort|Réponse|Respuesta|Ответ|回答|答案) ?[:：]\s*\Z"
# A template's passage is long, and has a labelled question before or after it. People use the first labels too.
_CONTEXTS = "Context|CONTEXT|Relevant|Knowledge|Kontext|Contexte|Contexto|Контекст|已知信息|上下文|コンテキスト|문맥"
_SOURCES = "Documents|Sources|Search results|Retrieved|参考资料|参考情報"
_LONG = ".{400}"
_ACTED = r"(?i)\baction\b|```|<\w+[ >=]|\w\(|\{"
_OUTPUT_TAGS = ("tool_response", "tool_result", "tool_output", "function_results", "observation")


def _heading(words: str) -> str:
    """A label with a colon, in bold or not, or a Markdown heading."""
    return rf"(?:(?:#+ |\*\*)?(?:{words})(?:\*\*)? ?[:：](?:\*\*)?|#+ (?:{words})$)"


_QUESTION = _heading(_ASKS)


def _labelled(label: str, kind: Kind) -> Iterator[Marker]:
    start = "^" + _heading(rf"{label}(?: \w{{1,12}})?")
    question_first = rf"(?>.*?^{_QUESTION})(?>.*?{start})(?P<passage>{_LONG}.*?)(?:^{_ANSWER}|\Z)"
    question_last = rf"(?>.*?{start})(?P<passage>{_LONG}.*)^{_QUESTION}"
    for pattern in (question_first, question_last):
        if kind == "context":  # only a template ends on a cue for the answer
            yield Marker("document", label, rf"\A(?=.*^{_ANSWER}){pattern}")
        yield Marker(kind, label, rf"\A{pattern}")
    yield Marker("document", label, rf"\A(?>.*?{start})(?P<passage>{_LONG}.*)", "system")


def _retrieved(label: str, start: str) -> tuple[Marker, ...]:
    """Under a label that only a program writes, the user's words are a short last paragraph or else come first."""
    return (
        Marker("document", label, rf"\A(?>.*?^{start})(?P<passage>{_LONG}.*)\n\n(?!\[)[^\n]{{1,300}}\s*\Z"),
        Marker("document", label, rf"\A(?>.+?\n\n{start})(?P<passage>{_LONG}.*)"),
    )


_FOLLOWING = r"\A(?>.*?Use the following pieces of [^\n]*\n)"

CONVENTIONS = Conventions(
    markers=(
        *(tag("document", name) for name in _DOCUMENT_TAGS.split()),
        *(marker for label in _SOURCES.split("|") for marker in _labelled(label, "document")),
        *_retrieved("Retrieved", _heading(r"Retrieved \w+")),
        *_retrieved("Sources", _heading("Sources") + r"(?=\s*\[1\])"),
        between("document", "[CONTEXT]", "[/CONTEXT]"),
        Marker("document", "context:", rf"\A(?>.*?following context:)(?P<passage>{_LONG}.*)^{_QUESTION}"),
        # LlamaIndex and Spring AI; LangChain; LangChain4j.
        Marker("document", "-----", r"\A(?>.*?[Cc]ontext information[^\n]{0,200}\s{1,9}-{5,}\n)(?P<passage>.*)^-{5,}$"),
        Marker("document", "pieces of", rf"{_FOLLOWING}(?!\s*{_QUESTION})(?P<passage>.*)^{_QUESTION}"),
        Marker("document", "pieces of", rf"{_FOLLOWING}(?P<passage>{_LONG}.*)", "system"),
        Marker("document", "Answer using the", r"^Answer using the following information:\n(?P<passage>.*)"),
        *(marker for label in _CONTEXTS.split("|") for marker in _labelled(label, "context")),
        # ReAct, SWE-agent, smolagents, OpenHands, and models that are trained on tags.
        Marker("call", "bservation", r"\A\s*(?:Call id: [^\n]*\n)?Observation(?: \d+)?:\s*", after=_ACTED),
        Marker("call", "OBSERVATION:", r"\A\s*OBSERVATION:\s*", after=_ACTED),
        *(
            Marker(
                "call",
                word,
                rf"\A\s*\[?{word}(?i:result|output|response)(?: (?:for |from |of )?[(\[`]?\w+[)\]`]?)?(?::|\]:?)\s*",
                after=_ACTED,
            )
            for word in ("Tool ", "Function ")
        ),
        Marker("call", "Result of ", r"\AResult of `?\w+`?:\s*", after=r"(?m)^Action\b"),
        Marker("call", "exitcode: ", r"\A(?=exitcode: -?\d+ \(execution )"),
        Marker("call", "TOOL RESPONSE:", r"\A\s*TOOL RESPONSE:[\s-]*"),
        Marker("call", "EXECUTION RESULT of [", r"\AEXECUTION RESULT of \[(?P<name>[^\]\n]+)\]:\s*"),
        Marker("call", "<returncode>", r"\A\s*(?=<returncode>)"),
        # A message that is only such an element answers the call before it.
        *(Marker("call", f"<{name}", rf"\A\s*<{name}(?: [^>\n]*)?>(?=.*</{name}>\s*\Z)") for name in _OUTPUT_TAGS),
        *(Marker("reminder", f"</{name}>", rf"</{name}>\s*\Z", "result") for name in _OUTPUT_TAGS),
        *(tag("output", name) for name in _OUTPUT_TAGS),
    ),
    tools={
        "write_file": "edit",
        "edit_file": "edit",
        "read_file": "read",
        "write_todos": "todo",
        "update_todos": "todo",
        "manage_todo_list": "todo",
        "load_skill": "skill",
        "read_skill": "skill",
        "ask_human": "ask",
    },
)
