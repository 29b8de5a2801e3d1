"""Takes the meter through a transcript, one request at a time, as if it had been there.

Each request is predicted before its usage is seen. Fixed context that the log omits is what the first usage leaves
unexplained, and stays that size, so that text which a harness slips in later is not mistaken for it.
"""

from collections.abc import Callable

from msgspec.structs import replace

from ctxbudget.audit.cost import Charge, Pricer, key_of
from ctxbudget.audit.options import Options
from ctxbudget.audit.rows import Audited, Change, Failure, Result, Row
from ctxbudget.audit.shortened import mark_shortened
from ctxbudget.compaction.policy import Policy
from ctxbudget.counting.registry import CACHE_BYTES
from ctxbudget.formats.view import Header, Item, Tool, Usage
from ctxbudget.logs import AGENTS, Request, Setup, Transcript
from ctxbudget.meter import Calibration, Reading, Scale, Tally, Tracker
from ctxbudget.meter.calibration import spread
from ctxbudget.profiles import maker_of

HELD = 0.05  # usage this near the prediction shows that a failure before it changed nothing
STRETCH = (0.5, 1.5)  # how far logged messages are scaled to explain a reported total
PREVIEW = 160


def walk(
    transcript: Transcript, file: str, options: Options, seen: Callable[[Request, Tally], object] | None = None
) -> Audited:
    """`seen` is given each request that has a history, with the tally of that history."""
    walker = _Walker(Audited(transcript.id, transcript.source, file, transcript.parent), options)
    _count_ahead(transcript, options)
    for request in transcript.requests:
        walker.step(request)
        if seen and request.kind != "summary":
            seen(request, walker.tally)
    walker.results.close(0, len(walker.audited.requests))
    if transcript.source in AGENTS:
        mark_shortened(walker.audited)
    return walker.audited


def _count_ahead(transcript: Transcript, options: Options) -> None:
    """Fill the cache of counts in one go. Between other work, a tokenizer finds its tables gone from the processor."""
    room, setup = CACHE_BYTES // 8, None  # characters that are sure to stay until they are asked for
    for request in transcript.requests:
        if request.added and request.setup is not setup:
            count = options.route(setup := request.setup).count
        for entry in request.added:
            for part in entry.item.parts:
                if part.kind in ("text", "result"):
                    if (room := room - len(part.text) - 64) < 0:
                        return
                    count(part.text)


def omitted_fixed(request: Request, local: int) -> int | None:
    """The fixed context that this request's usage shows beyond its local count, if it has usage."""
    if not request.reply.context:
        return None
    return max(request.reply.context - local, 0) if request.setup.omits_fixed else 0


def reply_tokens(request: Request, tally: Tally) -> int:
    if request.reply.usage and request.reply.usage.prompt:
        return request.reply.usage.output
    return sum(sum(tally.price(item, None).parts) for item in request.answer)


class _Walker:
    def __init__(self, audited: Audited, options: Options) -> None:
        self.audited, self.options = audited, options
        self.results = _Results(audited, options.show_content)
        self.calibration, self.pricer = Calibration(), Pricer(options.config.prices(), options.price_as)
        self.tracker = Tracker(self.calibration.reasoning_tokens)
        self.setup: Setup | None = None
        self.policy: Policy | None = None
        self.tools: dict[str, int] = {}
        self.omitted: int | None = None
        self.change: Change | None = None  # since the last answered request
        self.drops_reasoning = False  # the provider does, at each user message
        self.reasoned = False  # since the last user message

    @property
    def tally(self) -> Tally:
        return self.tracker.tally

    def step(self, request: Request) -> None:
        if request.kind == "summary":
            model = self.options.model or request.setup.header.model
            provider = self.options.provider or request.setup.provider or maker_of(model)
            charge = self._charge(request, request.reply.usage or Usage(), model, provider)
            self.audited.summaries.append(replace(charge, rest=bool(request.call and request.call.kind == "rest")))
            return
        changed = self._set_up(request.setup) if request.setup is not self.setup else None
        turned = self._follow(request)
        change = "compaction" if request.rewrite == "compaction" else changed or request.rewrite or turned
        self.change = change if change == "compaction" else self.change or change
        local = self.tracker.tally.reading()
        now = _with_fixed(local, self.omitted or 0)
        scale = self.calibration.scale(now)
        if request.kind == "failed":
            self.audited.failures.append(Failure(len(self.audited.requests) + 1, scale.total(now.total)))
            return
        self._answered(request, local, now, scale)

    def _set_up(self, setup: Setup) -> Change | None:
        before, self.setup = self.setup, setup
        old, new = self.tally.header if before else None, _header(setup)
        same = before and old and (before.provider, old.model, before.api) == (setup.provider, new.model, setup.api)
        self.tracker.set_header(self.tally.route if same else self.options.route(setup), new)
        self.policy = self.options.policy(self.tally.route, setup.window)
        if before and before.omits_fixed != setup.omits_fixed:  # the agent was updated in mid-session
            self.omitted = None
        if old == new:
            return None
        price = self.tally.route.template.header(new)
        self.tools = dict(price.tools) if setup.header.tools else {}
        self.drops_reasoning = price.reasoning == "turn"
        if old is None:
            return None
        if old.model != new.model:
            return "model"
        return "tools" if old.tools != new.tools else "system" if old.system != new.system else "settings"

    def _follow(self, request: Request) -> Change | None:
        """Bring the history up to this request."""
        tally, number, dropped = self.tracker.tally, len(self.audited.requests) + 1, {}
        if request.keep < len(tally.items):
            dropped = self.results.close(request.keep, number - 1)
            self.tracker.truncate(request.keep)
        turned: Change | None = None
        for position, entry in enumerate(request.added, len(tally.items)):
            item = entry.item
            tally.append(item)
            self.results.see(item, position, tally.prices[-1].parts, number, dropped)
            if item.role == "user":
                turned, self.reasoned = "turn" if self.reasoned else turned, False
            elif self.drops_reasoning and not self.reasoned:
                self.reasoned = any(part.kind == "reasoning" for part in item.parts)
        for item in request.answer:
            for part in item.parts:
                if part.kind == "call":
                    self.audited.called.add(part.name)
        return turned

    def _answered(self, request: Request, local: Reading, now: Reading, scale: Scale) -> None:
        reply, route, predicted = request.reply, local.route, scale.total(now.total)
        if self.omitted is None and (omitted := omitted_fixed(request, local.total)) is not None:
            self.omitted = omitted
            now = _with_fixed(local, omitted)
        # A total that is mostly inferred says nothing of how well the tokenizer counts.
        learned = replace(now, text_only=False) if self.omitted and not scale.anchored else now
        truncated = self.calibration.record(learned, reply)
        if reply.context:
            parts = _stretched(now, reply.context) if self.omitted else None
            if parts is None:
                ratio = self.calibration.scale(now).ratio
                parts = spread(now, Scale(ratio, reply.context - ratio * now.total))
        else:
            parts = spread(now, scale)
        usage = reply.usage
        if not (usage and usage.prompt):
            output, unknown = reply_tokens(request, self.tally), bool(usage and usage.unknown)
            usage = Usage(reply.context or predicted, output=output, tier=request.setup.tier, unknown=unknown)
        row = Row(
            len(self.audited.requests) + 1,
            request.time,
            route.provider,
            *parts,
            predicted,
            "usage" if scale.anchored else "estimate",
            reply.context or None,
            self._charge(request, usage, route.model, route.provider),
            self.policy,
            bool(self.omitted),
            self.change,
            truncated,
            self.tools,
        )
        if self.audited.failures and scale.anchored and row.error is not None and self.change in (None, "turn"):
            for failure in reversed(self.audited.failures):
                if failure.before != row.number:
                    break
                failure.held = row.error <= HELD
        self.audited.requests.append(row)
        self.change = None

    def _charge(self, request: Request, usage: Usage, model: str, provider: str | None) -> Charge:
        return self.pricer.charge(usage, model, provider, request.time, key_of(request.key))


class _Results:
    """Follows each tool result from the request that first carries it to the one that last does."""

    def __init__(self, audited: Audited, show_content: bool) -> None:
        self._audited, self._show_content = audited, show_content
        self._calls: dict[str, tuple[str, str]] = {}  # name and arguments, by id
        self._live: list[tuple[int, str, str, Result]] = []  # with its item's position, its id and its text
        self._copies: dict[str, int] = {}  # of each text, among the live ones

    def close(self, keep: int, last: int) -> dict[tuple[str, str], Result]:
        """End the results from item `keep` on. Those that come back in the same request carry on."""
        dropped = {}
        while self._live and self._live[-1][0] >= keep:
            _, id, text, result = self._live.pop()
            self._copies[text] -= 1
            result.last, dropped[id, text] = last, result
        return dropped

    def see(
        self, item: Item, position: int, tokens: tuple[int, ...], number: int, dropped: dict[tuple[str, str], Result]
    ) -> None:
        for place, part in enumerate(item.parts):
            if part.kind == "call":
                self._calls[part.id] = part.name, part.text
                self._audited.called.add(part.name)
            elif part.kind == "result":
                copies = self._copies.get(part.text, 0)
                if (result := dropped.pop((part.id, part.text), None)) is None:
                    name, arguments = self._calls.get(part.id, ("", ""))
                    preview = f"{arguments[:PREVIEW]} -> {part.text[:PREVIEW]}" if self._show_content else None
                    repeated = copies > 0 and not part.nested
                    tool = part.name or name or "(unknown)"
                    result = Result(tool, tokens[place], number, number, repeated, preview, part.id)
                    self._audited.results.append(result)
                self._copies[part.text] = copies + 1
                self._live.append((position, part.id, part.text, result))


def _header(setup: Setup) -> Header:
    """A harness has tools though its log omits them, and some models keep earlier reasoning only beside tools."""
    if setup.omits_fixed and not setup.header.tools:
        return replace(setup.header, tools=(Tool("unlogged", raw={}),))
    return setup.header


def _with_fixed(reading: Reading, tokens: int) -> Reading:
    return replace(reading, fixed=reading.fixed + tokens, total=reading.total + tokens) if tokens else reading


def _stretched(now: Reading, reported: int) -> tuple[int, int, int, int] | None:
    """The four components, with the messages scaled to what the provider reported; None if that is too little."""
    if reported - now.fixed < STRETCH[0] * (now.total - now.fixed):
        return None
    ratio = min((reported - now.fixed) / max(now.total - now.fixed, 1), STRETCH[1])
    retrieved, results = int(now.retrieved * ratio), int(now.tool_results * ratio)
    return now.fixed, retrieved, reported - now.fixed - retrieved - results, results
