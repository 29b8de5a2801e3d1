"""A conversation's context per request, as a stacked chart in SVG with no script in it. It holds only numbers."""

from itertools import accumulate
from typing import Any

import pygal  # type: ignore[import-untyped]
from pygal.style import Style  # type: ignore[import-untyped]

from ctxbudget.audit.rows import COMPONENTS, Row
from ctxbudget.render.words import brief

COLOURS = {"fixed": "#7b61c9", "retrieved": "#1f9e7a", "conversation": "#3b82d6", "tool_results": "#f0ad3d"}
LINES = {"window": "#d03b3b", "trigger": "#8a8f98", "compaction": "#444b55"}
MOST_STEPS = 400
IN_SIGHT = 3  # a window more than this many times the peak would flatten the chart


def limits_in_sight(rows: list[Row]) -> bool:
    policy = rows[-1].policy
    return policy is not None and policy.budget.window <= IN_SIGHT * max(row.total for row in rows)


def chart(rows: list[Row]) -> str:
    first, last, top = rows[0].number - 0.5, rows[-1].number + 0.5, max(1, *(row.total for row in rows))
    lines: list[tuple[str, list[tuple[float, int]]]] = []
    if (policy := rows[-1].policy) and limits_in_sight(rows):
        top = max(top, policy.budget.window)
        lines += [("window", [(first, policy.budget.window), (last, policy.budget.window)])]
        lines += [("trigger", [(first, policy.trigger), (last, policy.trigger)])]
    marks = [row.number - 0.5 for row in rows if row.change == "compaction"][:MOST_STEPS]
    lines += [("compaction", [(at, 0), (at, top)]) for at in marks]
    colours = [*(COLOURS[name] for name in reversed(COMPONENTS)), *(LINES[name] for name, _ in lines)]
    drawn = pygal.XY(
        style=_style(colours), width=960, height=320, margin=8, js=[], show_legend=False, show_dots=False,
        range=(0, 1.04 * top), xrange=(first, last), max_scale=8, x_title="request",
        value_formatter=lambda tokens: brief(int(tokens)).replace(".0", ""),
    )  # fmt: skip
    drawn.x_labels = [{"value": row.number, "label": str(row.number)} for row in rows[:: -(-len(rows) // 16)]]
    steps = _steps(rows)
    for height in reversed(range(len(COMPONENTS))):  # each area covers the lower part of the one before
        drawn.add("", [(at, tops[height]) for start, end, tops in steps for at in (start, end)], fill=True)
    for name, points in lines:
        drawn.add("", points, stroke_style={"width": 1.5, "dasharray": "1, 0" if name == "window" else "6, 4"})
    drawn.add_xml_filter(_without_scripts)
    return str(drawn.render(is_unicode=True, disable_xml_declaration=True))


def _steps(rows: list[Row]) -> list[tuple[float, float, list[int]]]:
    """In a very long conversation, each step is the largest of several requests."""
    size = -(-len(rows) // MOST_STEPS)
    steps = []
    for start in range(0, len(rows), size):
        group = rows[start : start + size]
        largest = max(group, key=lambda row: row.total)
        tops = list(accumulate(getattr(largest, name) for name in COMPONENTS))
        steps.append((group[0].number - 0.5, group[-1].number + 0.5, tops))
    return steps


def _style(colours: list[str]) -> Any:
    text = dict.fromkeys(("foreground", "foreground_strong"), "#57606a")
    sizes = dict.fromkeys(("label_font_size", "major_label_font_size", "title_font_size"), 13)
    return Style(
        background="transparent", plot_background="transparent", colors=colours, opacity=1, opacity_hover=1,
        stroke_opacity=1, font_family="system-ui, sans-serif", foreground_subtle="#d8dde3",
        guide_stroke_color="#e6e9ed", major_guide_stroke_color="#e6e9ed", **text, **sizes,
    )  # fmt: skip


def _without_scripts(root: Any) -> Any:
    """pygal adds its settings as a script, a title, and comments that link to its site."""
    for parent in list(root.iter()):
        for child in list(parent):
            if child.tag in ("script", "title") or not isinstance(child.tag, str):
                parent.remove(child)
    return root
