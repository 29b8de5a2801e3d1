"""Cline, and its forks Roo Code and Kilo Code. Tools are called in XML, and their output comes back as user text."""

from ctxbudget.harnesses.base import Harness
from ctxbudget.harnesses.conventions import Conventions, Marker, tag

CONVENTIONS = Conventions(
    markers=(
        Marker("call", "] Result:", r"\A\[(?P<name>\w+)(?: (?:for|in|to) '?(?P<body>.{0,2000}?)'?)?\] Result:\s*"),
        Marker("reminder", "[ERROR] You did not use a tool", r"\A\[ERROR\] You did not use a tool.*"),
        tag("reminder", "environment_details", "anywhere"),
        *(tag("document", name) for name in ("file_content", "folder_content", "url_content")),
        Marker(
            "refusal", "The user denied this operation", r"\A(?P<body>The user denied this operation)[^\n]*", "result"
        ),
        Marker(
            "user",
            "<",
            r"\A(?:[^\n]{0,200}\buser\b[^\n]{0,200}\n\s*)?(?P<passage><(?P<tag>answer|feedback|user_message)>(?P<body>.*?)</(?P=tag)>)",
            "result",
        ),
    ),
    tools={
        "read_file": "read",
        "write_to_file": "edit",
        "replace_in_file": "edit",
        "apply_diff": "edit",
        "execute_command": "run",
        "ask_followup_question": "ask",
        "update_todo_list": "todo",
        "use_skill": "skill",
    },
)

HARNESS = Harness(name="cline", title="Cline", conventions=CONVENTIONS)
