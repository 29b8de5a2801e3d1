"""A replay in the terminal: each request as it was and as fitted, and then the sums."""

from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from ctxbudget.audit.replay import Comparison, Logged, Replayed, Step
from ctxbudget.audit.resent import Sent
from ctxbudget.compaction.window import AGENTS_WINDOW
from ctxbudget.render.terminal import COLOURS, Cell, Terminal
from ctxbudget.render.words import INFERRED, brief, counted, dollars, printable, shortened

MOST_STEPS = 40
_TITLES = {"retrieved": "retr.", "conversation": "conv.", "tool_results": "results"}


def show_steps(replayed: Replayed, *, every: bool) -> None:
    out, steps = Terminal(), replayed.requests
    model = f" to {printable(replayed.model)}" if replayed.model else ""
    out.print(f"{shortened(replayed.id, 36)}: {counted(len(steps), 'request')}{model}", style="bold")
    whose = f" ({AGENTS_WINDOW})" if replayed.window_source == AGENTS_WINDOW else ""
    out.print(f"Window {replayed.window:,}{whose}, compaction from {replayed.trigger:,}\n")
    shown = steps if every or len(steps) <= MOST_STEPS else _eventful(steps)
    columns: list[Cell] = ["\n#", Text("\nfixed", COLOURS["fixed"])]
    for side in ("BEFORE", "AFTER"):
        titles = zip((side, "", ""), _TITLES.items(), strict=True)
        columns += [Text.assemble(f"{above}\n", (title, COLOURS[name])) for above, (name, title) in titles]
        columns += ["\ntotal", ""]
    rows = []
    for step in shown:
        before, after = _cells(step.before, replayed.window), _cells(step.after, replayed.window)
        action = "too large" if not step.after else "compacted" if step.compacted else "clamped" if step.clamped else ""
        rows.append([str(step.number), brief(step.before.fixed), *before, "|", *after, Text(action, "cyan")])
    out.table(columns, rows, left=(11,), gap=1)
    notes = ["retr. is retrieved context; conv. is conversation; ! is over the window."]
    if replayed.agent:
        notes.append("An agent's new results stay whole while there is room, unless budget.max_tool_result is set.")
    if replayed.fixed_inferred:
        notes.append(INFERRED)
    if len(shown) < len(steps):
        notes.append(f"--all shows all {len(steps):,} requests.")
    out.note("\n".join(notes))


def _eventful(steps: list[Step]) -> list[Step]:
    acted = [index for index, step in enumerate(steps) if step.compacted or step.clamped][: MOST_STEPS // 3]
    return [steps[index] for index in sorted({0, 4, 14, len(steps) - 1, *acted, *(max(at - 1, 0) for at in acted)})]


def _cells(sent: Sent | None, window: int) -> list[Cell]:
    if sent is None:
        return [""] * 4
    total = Text(f"!{sent.total:,}", "bold red") if sent.total > window else Text(f"{sent.total:,}", "bold")
    return [*(brief(getattr(sent, name)) for name in _TITLES), total]


def show_conversations(compared: Sequence[tuple[str, Comparison]]) -> None:
    rows = [
        (
            shortened(id, 30),
            f"{each.requests:,}",
            *(brief(side.peak) for side in (each.before, each.after)),
            *(dollars(side.cost_usd) for side in (each.before, each.after)),
        )
        for id, each in compared
    ]
    Terminal().table(
        ("\nConversation", "\nrequests", "peak\nbefore", "peak\nafter", "cost\nbefore", "cost\nafter"), rows
    )


def show_comparison(compared: Comparison) -> None:
    out, before, after = Terminal(), compared.before, compared.after
    figures = {
        "largest request": (before.peak, after.peak),
        "input tokens": (before.input_tokens, after.input_tokens),
        "input tokens, cached at 10%": (before.cache_weighted_tokens, after.cache_weighted_tokens),
    }
    rows: list[Sequence[Cell]] = [("requests over the window", f"{before.over_window:,}", f"{after.over_window:,}", "")]
    rows += [(title, f"{old:,}", f"{new:,}", _change(old, new)) for title, (old, new) in figures.items()]
    if before.cost_usd is not None and after.cost_usd is not None:
        costs = dollars(before.cost_usd), dollars(after.cost_usd), _change(before.cost_usd, after.cost_usd)
        rows.append([Text(each, "bold") for each in ("cost, with caching", *costs)])
    out.print()
    out.table(("", "before", "after", "change"), rows)
    out.note(f"{counted(compared.clamped, 'result')} clamped, {counted(compared.compactions, 'compaction')}.")
    if compared.refused:
        out.print(f"{counted(compared.refused, 'request')} cannot fit the window at all, and are left out of the sums.")
    for said in _beside_the_log(compared.logged):
        out.print(said)


def _beside_the_log(logged: Logged) -> Iterator[str]:
    if logged.cost_usd:
        side = f", with {dollars(logged.side_usd)} for summaries and side calls that both columns leave out"
        yield f"The logged usage cost {dollars(logged.cost_usd)}{side if logged.side_usd else ''}."
    if logged.shortened:
        yield (
            f"In {counted(logged.shortened, 'request')} less was sent than the log holds, as when an agent runs behind "
            'ctxbudget. There "before" is an estimate for the whole history, with a cache that never fails.'
        )
    if logged.estimated:
        yield (
            f"In {counted(logged.estimated, 'request')} the usage is missing, or is not that of one whole prompt. "
            'There "before" is an estimate.'
        )
    if logged.cost_usd and not (logged.shortened or logged.estimated):
        yield '"before" follows that usage, and "after" misses the cache wherever the real requests did.'


def show_strategies(compared: Mapping[str, Comparison]) -> None:
    out, rows = Terminal(), []
    for name, each in compared.items():
        before, after = each.before, each.after
        if before.cost_usd is None or after.cost_usd is None:
            costs = "unknown", _change(before.cache_weighted_tokens, after.cache_weighted_tokens)
        else:
            costs = dollars(after.cost_usd), _change(before.cost_usd, after.cost_usd)
        counts = each.clamped + each.pruned, each.folded, each.summaries
        rows.append((name, *costs, brief(each.removed_tokens), *(f"{number:,}" for number in counts)))
    out.print()
    titles = "\nStrategy", "\ncost", "\nchange", "tokens\nremoved", "results\nshortened", "messages\nreplaced"
    out.table((*titles, "\nsummaries"), rows)
    notes = ["Costs include cache writes and summaries. No model was called."]
    if any(row[1] == "unknown" for row in rows):
        notes.append("Where no price is known, the change is in input tokens, cached at 10%.")
    notes.append("A recorded agent cannot fetch again what was cut, so real savings are smaller.")
    if len(compared) == 1:
        notes.append("Add --strategy cost to compare the strategies.")
    out.note("\n".join(notes))


def _change(old: float, new: float) -> str:
    return f"{new / old - 1:+z.0%}" if old else ""
