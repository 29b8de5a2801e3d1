"""A session's facts. They are read from what the user typed, so DSH's log is all the store that they need."""

import re
from itertools import count

USAGE = "Use /pin TEXT, /pin KEY: TEXT or /unpin KEY."

_LINE = re.compile(r"/(pin|unpin)\s+(.*)")
_KEYED = re.compile(r"([\w.-]{1,40})(?::\s|：)\s*(.+)", re.DOTALL)


class Pins:
    def __init__(self) -> None:
        self.facts: dict[str, str | None] = {}
        self._problem = ""

    def read(self, prompt: str) -> None:
        """Obey the lines that open a prompt, for clients that have no commands. Further down, one may be pasted."""
        for line in prompt.lstrip("\ufeff \t\r\n").splitlines():
            if not (match := _LINE.fullmatch(line.strip())):
                return
            self.obey(match[1], match[2])

    def obey(self, command: str, words: str) -> None:
        words, self._problem = words.strip(), ""
        if command == "unpin":
            if self.facts.get(words):
                self.facts[words] = None
            else:
                self._problem = f"Nothing is pinned under {words!r}. {USAGE}"
        elif keyed := _KEYED.fullmatch(words):
            self.facts[keyed[1]] = keyed[2]
        elif words and words not in self.facts.values():
            self.facts[next(key for key in map(str, count(1)) if key not in self.facts)] = words

    def outcome(self) -> dict[str, str]:
        """What to show for the last command."""
        if self._problem:
            return {"kind": "error", "text": self._problem}
        lines = [f"{key}: {text}" for key, text in self.facts.items() if text is not None]
        return {"kind": "success", "text": "\n".join(["Pinned:", *lines]) if lines else f"Nothing is pinned. {USAGE}"}
