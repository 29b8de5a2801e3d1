"""Writes the steps of the history within the room that there is, and then the names that the agent may need again.

One number, the scale, sets how much is said. A step may take its weight times the scale in characters, and is left out
if that is less than a line. So conclusions are nearly whole before the first file that was only read is mentioned.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from ctxbudget.checkpoint.extract import GAP, Excerpt, bare, shape, spaced, up_to_refusal
from ctxbudget.checkpoint.markup import code
from ctxbudget.checkpoint.steps import SHORT, Step, StepKind
from ctxbudget.checkpoint.text_budget import both_ends, one_line
from ctxbudget.harnesses.passages import PURPOSES

WEIGHTS: dict[StepKind, float] = {
    "kept": 100,
    "conclusion": 12,
    "failure": 4,
    "change": 4,
    "report": 4,
    "reply": 4,  # a short result of an application's own tool, which may have done anything
    "check": 3,
    "record": 3,
    "remark": 3,
    "short": 1.7,
    "output": 0.8,
    "lookup": 0.4,
}
STEPS_OF_SCALE = 8
LINE = 80  # characters
AGE = 50  # steps after which a step has three quarters of its weight; it never has less than half
NAMED_STEPS = 100  # the newest steps, whose names are noted
NAME_HALF_LIFE = 6
RANK = 100  # the place in a result's list of names at which a name counts half
USED = 2  # a name that the agent has written counts as this many that it has only seen

_IN_WORDS = ("output", "check", "kept")
_KNOWN = {*PURPOSES, "Document"}
_WORKING_FOLDER = re.compile(r"workdir=(?:/|[A-Z]:)[^,]*")
_FOLDER = re.compile(r"(?<![\w./:~-])(?:/[\w.@~-]+){3,}(?=/)")


class ActionLog:
    def __init__(self, steps: Sequence[Step], wanted: Collection[str] = ()) -> None:
        """`wanted` are the keys of the records that the user has spoken of."""
        self.steps = _merged(steps)
        self.asked: dict[int, str] = {}  # what is shown anyway of the assistant's words before each user's message
        repeated: dict[str, list[int]] = {
            key: [] for key, times in Counter(step.key for step in self.steps).items() if key and times > 1
        }
        for at, step in enumerate(self.steps):
            if step.key in repeated:
                repeated[step.key].append(at)
        self.weights = [
            WEIGHTS[step.kind] * (USED if step.key in wanted else 1) * (1 + 1 / (1 + (len(self.steps) - at) / AGE)) / 2
            for at, step in enumerate(self.steps)
        ]
        self.root = ""
        folders = Counter(
            step.settings for step in self.steps if step.settings and _WORKING_FOLDER.fullmatch(step.settings)
        )
        self.usual = max(folders, key=folders.__getitem__, default="")  # some harnesses name it in every call
        for kind in ("check", "failure"):  # how things stand now
            if last := [at for at, step in enumerate(self.steps) if step.kind == kind]:
                self.weights[last[-1]] *= USED
        self.labels: dict[int, str] = {}
        for runs in repeated.values():
            self._tie(runs)

    def shorten_paths(self) -> None:
        self.root = _root([folder for step in self.steps for folder in _FOLDER.findall(step.subject)])

    def _tie(self, runs: list[int]) -> None:
        """No run of a call is shown without the last, the first that did not fail, and each outcome that differs.

        Otherwise a failure would outlive its repair, or a refused retry would hide the success before it. Only the
        long outputs of a harness's own tools may go: a test is run many times.
        """
        own = self.steps[runs[0]].tool in PURPOSES
        short = [at for at in runs if not own or self.steps[at].outcome.length == 1 or self.steps[at].kind == "record"]
        sound = [at for at in runs if self.steps[at].kind != "failure"]
        distinct = {shape(self.steps[at].outcome.text(SHORT)): at for at in short}
        if self.steps[runs[-1]].confirmed:  # an edit that went wrong and was then made is of little interest
            for at in runs:
                self.weights[at] /= 1 if self.steps[at].confirmed else USED
            return
        most = max(self.weights[at] for at in runs)
        for at in (*distinct.values(), *sound[:1], runs[-1]):
            self.weights[at] = most
        self.labels |= {at: f" (run {number} of {len(runs)})" for number, at in enumerate(runs, 1)}

    def lines(self, scale: int) -> dict[int, list[str]]:
        """The lines, by the number of the user's message that they follow."""
        lines: dict[int, list[str]] = {}
        doubtful = False  # no list of words knows every way in which an application's own tool may refuse
        least = LINE * STEPS_OF_SCALE
        for at, size in [(at, size) for at, weight in enumerate(self.weights) if (size := weight * scale) >= least]:
            if line := self._line(at, step := self.steps[at], int(size / STEPS_OF_SCALE)):
                lines.setdefault(step.after, []).append(line.replace(f"{self.root}/", "…/") if self.root else line)
                doubtful |= step.kind in _IN_WORDS and GAP in line and step.tool not in _KNOWN
        if doubtful:
            lines.setdefault(0, []).insert(0, "A gap in a result may hide how its call ended.\n")
        if any("…/" in line for each in lines.values() for line in each) and self.root:
            lines.setdefault(0, []).insert(0, f"Paths that start with …/ are under {code(self.root)}.\n")
        return lines

    def _line(self, at: int, step: Step, chars: int) -> str:
        if not step.key:
            words = step.outcome.text(3 * chars // 2, " ", self.asked.get(step.after + 1, ""))
            return words and (f"\n**Assistant:** {words}" if step.kind == "conclusion" else f"- Assistant: {words}")
        subject = both_ends(
            step.subject, max(chars * (1 + (step.kind == "change")), LINE + LINE // 2 if " " in step.subject else SHORT)
        )
        line = f"- {one_line(step.tool, LINE) or 'Tool'} {code(subject)}".rstrip()
        line += f" {code(one_line(step.settings, 2 * LINE))}" if step.settings not in ("", self.usual) else ""
        line += f" ×{step.times}" * (step.times > 1) + self.labels.get(at, "")
        outcome = step.outcome.text(chars, " " if step.kind == "record" else " | ")
        outcome = one_line(outcome, chars) if step.kind == "output" else outcome
        line += f" → {'error: ' * step.failed}{code(outcome)}"
        if unseen := [each for each in step.objections if up_to_refusal(each) not in outcome]:
            line += f"; in a gap: {code(f' {GAP} '.join(unseen))}"
        if step.change and step.change.pieces and step.kind != "failure":
            line += f"; {'' if step.confirmed else 'asked for '}{code(step.change.text(chars, ' | '))}"
        return line


def _root(folders: list[str]) -> str:
    """The deepest folder that most of these are in, if saying it once saves room."""
    counts = Counter(folder[: found.end()] for folder in folders for found in re.finditer(r"/[^/]+", folder))
    common = [folder for folder, times in counts.items() if times > max(2, len(folders) * 3 // 4)]
    return root if len(root := max(common, key=len, default="")) > LINE // 5 else ""


def _merged(steps: Sequence[Step]) -> list[Step]:
    """One step for a call that was repeated with the same outcome, or for confirmed edits of a file within a turn."""
    merged: list[Step | None] = []
    last: dict[str, int] = {}
    for step in steps:
        earlier = merged[last[step.key]] if step.key in last else None
        if earlier and (earlier.after, earlier.failed, earlier.outcome) == (step.after, step.failed, step.outcome):
            if step.confirmed and step.change and earlier.change and not step.replaces:
                step = replace(step, change=_together(earlier.change, step.change), times=earlier.times + 1)
                merged[last[step.key]] = None
            elif step.outcome.length == 1 and step.change == earlier.change:
                step = replace(step, times=earlier.times + 1)
                merged[last[step.key]] = None
        if step.key:
            last[step.key] = len(merged)
        merged.append(step)
    return [step for step in merged if step]


def _together(older: Excerpt, newer: Excerpt) -> Excerpt:
    """Two changes in their order. A line that the newer one removed is no longer shown as added."""
    removed = {"+" + text[1:] for _, text in newer.pieces if text[0] == "-"}
    ranked = [(rank + 1, place, text) for rank, (place, text) in enumerate(older.pieces) if text not in removed]
    ranked += [(2 * rank, older.length + place, text) for rank, (place, text) in enumerate(newer.pieces)]
    return Excerpt.of(ranked, older.length + newer.length)


def ranked_names(sources: Sequence[tuple[list[str], list[str]]], shown: str) -> Iterator[tuple[int, str]]:
    """From the names that each step saw and used, those that are not `shown`, each with its last step.

    A name is likelier to be needed the more lately and the more often it came up.
    """
    worth: dict[str, float] = {}
    homes: dict[str, tuple[int, str]] = {}
    for at, (seen, used) in enumerate(sources):
        if not (seen or used):
            continue
        fading = 1 / (1 + (len(sources) - at) / NAME_HALF_LIFE)
        asked = set(bare(used))
        for found, weight in ((seen, fading), (used, USED * fading)):
            keyed = weight / (1 + len(found) / (RANK // 10))
            for rank, (name, text) in enumerate(zip(bare(found), found, strict=True), RANK):
                worth[name] = worth.get(name, 0) + (weight * RANK / rank if name == text else keyed)
                if name not in asked or name not in homes:  # it stays where the agent learned it
                    homes[name] = at, text
    visible = _spelled_in(shown)
    scores = {
        name: each * (2 if "/" in name else 1) / (LINE // 4 if "=" in homes[name][1] else len(name) + 4)
        for name, each in worth.items()
        if name not in visible
    }
    for name in sorted(scores, key=scores.__getitem__, reverse=True):
        if name.lstrip("#/~.") not in visible:
            visible.update(_endings(name) if "/" in name else (name, *name.split(".")))
            yield homes[name]


def _spelled_in(text: str) -> set[str]:
    """The names in a text, with those that they spell, as "src/cart.py" does "cart.py"."""
    words = set(spaced(text).replace(". ", " ").split())
    paths = [word for word in words if "/" in word]
    words.update(" ".join([word for word in words if "." in word and "/" not in word]).replace(".", " ").split())
    return words.union(*map(_endings, paths))


def _endings(path: str) -> list[str]:
    endings = [path]
    while path := path.partition("/")[2]:
        endings.append(path)
    return endings


def names_within(ranked: Iterable[tuple[int, str]], chars: int) -> dict[int, list[str]]:
    chosen: dict[int, list[str]] = {}
    for at, name in ranked:
        chars -= len(name) - name.rfind("=") + 1
        if chars < 0:
            break
        chosen.setdefault(at, []).append(name)
    return chosen
