"""The small edits to a history: clamps, pruned results, fact notices and dropped thinking."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Literal

from ctxbudget.checkpoint import markup, summary
from ctxbudget.checkpoint.action_log import NAMED_STEPS, names_within, ranked_names
from ctxbudget.checkpoint.clamp import clamp_text, pruned, was_cut
from ctxbudget.checkpoint.extract import GAP, listed, objections
from ctxbudget.checkpoint.source import Notes, take_notes, transcript
from ctxbudget.checkpoint.steps import SHORT, may_refuse, names_in, passages_of
from ctxbudget.checkpoint.text_budget import fair_share
from ctxbudget.checkpoint.way_back import READ_LESS, Files, how_to_get, way_back
from ctxbudget.checkpoint.write import CHARS_PER_TOKEN, MOST_STEPS, Placement, newest_text, write_checkpoint
from ctxbudget.compaction import attachments
from ctxbudget.compaction.calls import shrunk
from ctxbudget.compaction.cut_points import is_continued, lacks_pending_thinking, step_starts
from ctxbudget.compaction.plan import Cut, Layout, Notice
from ctxbudget.compaction.results import CLAMPED, PRUNED, Result, Spot, is_stub, results, shortened, stubs
from ctxbudget.formats.view import Part, Reply
from ctxbudget.harnesses.passages import PURPOSES, Passage

MEDIA_GONE = "\n[Its attachments were removed to fit the context window{}.]"
ATTACHMENT_GONE = "[An attachment was removed here, since the provider limits the size of a request{}.]"
STUB_GONE = "[This pointed to an earlier result, which is no longer shown in full. {}]"
PRUNED_ENDS = 240  # characters of a pruned result's start and end
PRUNED_TOKENS = 120  # about the size of a pruned result before its names
BULKY = 3 * PRUNED_TOKENS
EARLY_NAMES = 0.65  # of the detail of an early checkpoint, since the same files are still being worked on
NAMES_IN_IT = "Names in it: "


def reference(text: str) -> str:
    """What a text is recalled by. It depends on the text alone, so lost state is rebuilt to the same bytes."""
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _is_pruned(text: str) -> bool:
    """Of a bulky result, which only its names can make so long."""
    return NAMES_IN_IT in text and was_cut(text)


def checkpoint_reference(archives: list[str]) -> str:
    return reference(f"checkpoint {archives}")


@dataclass(slots=True)
class Draft:
    """A layout on its way to being stored, with all that must be stored with it."""

    layout: Layout
    originals: dict[str, str] = field(default_factory=dict)  # by reference
    checkpoints: list[tuple[str, str, Notes]] = field(default_factory=list)  # reference, text and notes
    clamped: int = 0
    pruned: int = 0
    folded: int = 0
    discarded_summary: str | None = None
    files: Files | None = None  # where the agent can read what is cut, if it can
    attachments: dict[str, str] = field(default_factory=dict)  # their URLs, by reference

    def copy(self) -> "Draft":
        originals, checkpoints = dict(self.originals), list(self.checkpoints)
        return replace(self, originals=originals, checkpoints=checkpoints, attachments=dict(self.attachments))

    def results(self, first: int, end: int | None = None) -> Iterator[tuple[Spot, int]]:
        """The results at these positions that may be clamped, each with its tokens."""
        found = results(self.layout.tally, first, end)
        return ((each.spot, each.tokens) for each in found if each.settings.clamp is not False)

    def bulky(self, first: int, end: int, *, again: bool = True) -> dict[Spot, int]:
        """The results at these positions that are worth pruning, each with its tokens. `again` takes pruned ones."""
        found = (each for each in results(self.layout.tally, first, end, BULKY) if each.is_prunable)
        return {each.spot: each.tokens for each in found if again or not _is_pruned(self._sent(each.spot))}

    def _at(self, spots: Iterable[Spot]) -> list[Result]:
        wanted = set(spots)
        found = results(self.layout.tally, min(wanted)[0], max(wanted)[0] + 1) if wanted else ()
        return [each for each in found if each.spot in wanted]

    def _original(self, result: Result) -> list[Passage]:
        """A result as the caller gave it."""
        (position, number), markers = result.spot, self.layout.tally.route.markers
        item = self.layout.original(position)
        if result.passages:
            return markers.of_item(item)[number]
        part = item.parts[number]
        inside = passages_of(part, markers) if part.text.startswith("{") else []  # JSON's escapes hide the markers
        return inside if any(each.kind == "user" for each in inside) else markers.of_result(part.whole)

    def _kept(self, text: str, result: Result | None = None) -> str:
        """Keep a text for recall, and say how to get it."""
        if self.files and result and self.files.named_in(result.call.text):
            return READ_LESS
        self.originals[ref := reference(text)] = text
        return how_to_get(ref, self.layout.source.header, self.files)

    def _attached(self, *parts: Part) -> str:
        """Keep the attachments in these parts for recall, and say where they are."""
        self.attachments |= (kept := attachments.urls(parts))
        return attachments.whereabouts(kept, self.files)

    def _media_gone(self, spot: Spot) -> str:
        part = self.layout.original(spot[0]).parts[spot[1]]
        return MEDIA_GONE.format(self._attached(part)) if part.attachments else ""

    def limit_results(self, first: int, limit_at: Callable[[int], int | None]) -> None:
        """Clamp each result from `first` on to its tool's own limit, or else to the one for its position."""
        limits = (
            (each, each.settings.max_result or limit)
            for each in results(self.layout.tally, first)
            if each.is_limited and (limit := limit_at(each.spot[0]))
        )
        self.clamp((each.spot, limit) for each, limit in limits if each.tokens > limit)

    def clamp(self, limits: Iterable[tuple[Spot, int]], *, with_media: bool = False) -> None:
        """Hold each result's text to its limit. `with_media` counts its media too, and drops them if it must."""
        tally, count = self.layout.tally, self.layout.tally.route.count
        texts, wanted = {}, dict(limits)
        for result in self._at(wanted):
            spot, limit = result.spot, wanted[result.spot]
            part = tally.items[spot[0]].parts[spot[1]]
            size = result.tokens if result.passages else count(part.whole)
            media = result.tokens - size if with_media else 0
            if size + media <= limit:
                continue
            if part.attachments and media > limit * 3 // 4:
                gone = self._media_gone(spot)
                texts[spot] = self._clamped(result, max(limit - count(gone), limit // 4)) + gone, False
            else:
                texts[spot] = self._clamped(result, max(limit - media, limit // 4)), True
        self._replace(texts)
        self.clamped += len(texts)

    def _clamped(self, result: Result, limit: int) -> str:
        """The limit is for the whole of a tool's result, and for the data in a user's message."""
        count, passages = self.layout.tally.route.count, self._original(result)
        if any(each.kind == "stub" for each in passages):  # the earlier result had been put in its place
            passages = self.layout.tally.route.markers.of_result(self._sent(result.spot))
        data = [each.text for each in passages if each.kind in CLAMPED and len(each.text) > SHORT]
        rest = shortened(passages, CLAMPED, lambda text, lines: "")
        room = limit - (0 if result.passages or not rest else count(rest) + len(passages))
        whole = "".join(each.text for each in passages)
        hint = self._kept(whole, result)
        if not data or room < limit // 4:
            return clamp_text(whole, limit, count, hint)
        share = room if len(data) == 1 else fair_share([count(text) for text in data], room)
        return shortened(passages, CLAMPED, lambda text, lines: clamp_text(text, share, count, hint, lines))

    def _sent(self, spot: Spot) -> str:
        return self.layout.tally.items[spot[0]].parts[spot[1]].whole

    def _names_room(self, bulky: Mapping[Spot, int], room: int) -> int:
        return min(room * 3 // 4, MOST_STEPS // 2, sum(bulky.values()) // 6)

    def pruning_frees(self, bulky: Mapping[Spot, int], room: int) -> int:
        """About the tokens that `prune` would free, without doing its work."""
        return sum(bulky.values()) - len(bulky) * PRUNED_TOKENS - self._names_room(bulky, room)

    def prune(self, bulky: Mapping[Spot, int], room: int) -> None:
        """Cut results that the model has read to their ends, their failures and the names that it may need again.

        Calls among `bulky` keep the start of each long argument, and names.
        `room` is what a checkpoint would have; names take a part of it, and with 0 none are looked for.
        """
        found, items = {each.spot: each for each in self._at(bulky)}, self.layout.tally.items
        spots = sorted(bulky)
        originals = [
            self._original(found[spot]) if spot in found else [Passage("call", text := self._sent(spot), text)]
            for spot in spots
        ]
        chosen: dict[int, list[str]] = {}
        if room := self._names_room(bulky, room):
            going = {position for position, _ in bulky}
            visible = newest_text(item for at, item in enumerate(items) if at not in going)
            old = max(len(spots) - NAMED_STEPS, 0)
            seen = [names_in("".join(each.body for each in passages)) for passages in originals[old:]]
            ranked = ranked_names([([], [])] * old + [(each, []) for each in seen], visible)
            chosen = names_within(ranked, CHARS_PER_TOKEN * room)
        texts = {}
        for at, (spot, passages) in enumerate(zip(spots, originals, strict=True)):
            part, named = items[spot[0]].parts[spot[1]], chosen.get(at, [])
            text = self._pruned(found[spot], passages, named) if spot in found else self._shrunk(part.text, named)
            texts[spot] = text + self._media_gone(spot), False
        self._replace({spot: cut for spot, cut in texts.items() if cut[0] != self._sent(spot)})
        self.pruned += len(texts)

    def _shrunk(self, arguments: str, kept_names: list[str]) -> str:
        self.originals[ref := reference(arguments)] = arguments
        hint = way_back(ref, self.layout.source.header, self.files)
        return shrunk(arguments, f"{hint} {NAMES_IN_IT}{listed(kept_names)}.".lstrip() if kept_names else hint)

    def _pruned(self, result: Result, passages: list[Passage], kept_names: list[str]) -> str:
        if any(each.kind == "stub" for each in passages):
            return STUB_GONE.format(self._kept(self._sent(result.spot)))

        hint = self._kept("".join(each.text for each in passages), result)
        tool = "Document" if result.has("document") else result.call.name

        def prune(text: str, lines: int) -> str:
            inside = listed([name for name in kept_names if name.rpartition("=")[2] in text])
            said = objections(text) if may_refuse(tool, PURPOSES.get(tool), text) else []
            note = hint + f" It says: {f' {GAP} '.join(said)}" * bool(said) + f" {NAMES_IN_IT}{inside}." * bool(inside)
            return pruned(text, PRUNED_ENDS, note, lines)

        while len(passages) > 1 and (not passages[-1].text.strip() or passages[-1].kind == "reminder"):
            passages = passages[:-1]  # it was for that moment
        return shortened(passages, PRUNED, prune)

    def drop_media(self, spots: Iterable[Spot]) -> None:
        """Remove the attachments of each of these results, or of the message where the spot is an attachment."""
        texts = {}
        for position, number in spots:
            is_result = self.layout.tally.items[position].parts[number].kind == "result"
            gone = ATTACHMENT_GONE.format(self._attached(*attachments.removed(self.layout.original(position), number)))
            text = f"{self._sent((position, number))}\n{gone}".lstrip() if is_result else gone
            texts[position, number] = text, False
            if original := self.layout.original(position).parts[number].whole:
                self.originals[reference(original)] = original
        self._replace(texts)
        self.pruned += len(texts)

    def mend_stubs(self, first: int, *, restore: bool) -> None:
        """Amend each "unchanged, see the earlier result" from position `first` on whose earlier result has been cut.

        With `restore` the earlier text takes its place, since the agent has just asked for that text.
        """
        layout, route = self.layout, self.layout.tally.route
        sent = layout.tally.items
        found = {
            layout.index(at): at for at in range(first, len(sent)) if any(is_stub(p, route) for p in sent[at].parts)
        }
        texts = {}
        for (index, number), earlier in stubs(layout.source) if found else ():
            if index not in found or not is_stub(sent[found[index]].parts[number], route):
                continue
            if earlier is None:  # it is either behind a checkpoint that the caller adopted, or was never there
                if any(item.text.startswith(markup.CHECKPOINT) for item in sent[: found[index]]):
                    texts[found[index], number] = STUB_GONE.format("Ask for a part of it to get it again."), True
                continue
            text = layout.source.items[earlier[0]].parts[earlier[1]].whole
            folded = any(fold.start <= earlier[0] < fold.end for fold in layout.plan.folds)
            if folded or was_cut(text) or any((cut.index, cut.part) == earlier for cut in layout.plan.cuts):
                whole = restore and not was_cut(text)
                texts[found[index], number] = text if whole else STUB_GONE.format(self._kept(text)), True
        self._replace(texts)

    def checkpoint(
        self,
        first: int,
        cut: int,
        kept: int | None,
        room: int,
        free: int,
        facts: markup.Facts,
        stored_notes: Callable[[str], Notes | None],
        reply: Reply | None = None,
        detail: int | None = None,
        *,
        early: bool = False,
    ) -> str:
        """The text that stands for the positions from `first` up to `cut`. The layout is left as it is.

        `kept` is the position of a request that stays as a message of its own. The text has at most `room` tokens
        beside the facts; only the newest request can take it further, towards `free`. `reply` is the summariser's.
        `detail` limits its steps and names. An `early` one, made while there is still room, favours the names.
        """
        tally = self.layout.tally
        items, sizes, route = tally.items, tally.sizes(), tally.route
        source = [self.layout.original(at) for at in range(first, cut)]
        notes = take_notes(source, stored_notes, facts, route)
        replaced = sum(sizes[first:cut]) - (0 if kept is None else self.layout.own_size(kept))
        if reply is not None:
            self.discarded_summary = summary.fault(reply, replaced, route.count)
            if not self.discarded_summary:
                summary.adopt(notes, reply.text, source)
        resumed = bool(notes.archives)
        archive = transcript([markup.without_ours(source[0]), *source[1:]] if resumed else source, self._attached)
        self.originals[ref := reference(archive)] = archive
        notes.archives.append(ref)
        ref = checkpoint_reference(notes.archives)
        retained = items[cut:]
        later = any(markup.is_request(item, route.markers) for item in retained)
        where: Literal["inside", "follows", "later"] = "later" if later else "inside"
        if kept is not None:
            where, retained = "follows", [markup.without_ours(items[kept]), *retained]
        place = Placement(
            ref,
            way_back(ref, self.layout.source.header, self.files),
            facts,
            where,
            retained,
            EARLY_NAMES if early else None,
        )
        # The steps must not outgrow what they stand for, or a compaction of a short history would gain nothing.
        steps = sum(
            sizes[at] // (2 if items[at].text else 1) for at in range(first + resumed, cut) if items[at].role != "user"
        )
        steps += sum(tokens for (at, _), tokens in self.results(first, cut) if items[at].role == "user")
        steps = steps * 2 // 3 + resumed * sizes[first]
        text = write_checkpoint(notes, place, room, free, route.count, steps if detail is None else min(steps, detail))
        self.checkpoints.append((ref, text, notes))
        return text

    def _replace(self, texts: dict[Spot, tuple[str, bool]]) -> None:
        if not texts:
            return
        layout = self.layout
        cuts = {(cut.index, cut.part): cut for cut in layout.plan.cuts}
        for (position, part), (text, keep_media) in texts.items():
            key = layout.index(position), part
            cuts[key] = Cut(*key, text, keep_media and (key not in cuts or cuts[key].keep_media))
        self.layout = layout.revised(cuts=tuple(cuts.values()))
        self.unbind(min(position for position, _ in texts))

    def unbind(self, edited: int) -> None:
        """After an edit at a position, drop the thinking that it has made invalid."""
        tally = self.layout.tally
        if tally.route.profile.binds_thinking and any(
            part.opaque for item in tally.items[edited:] for part in item.parts
        ):
            self.drop_thinking()

    def drop_thinking(self) -> None:
        self.layout = self.layout.revised(thinking_from=len(self.layout.messages))
        self.end_turn()

    def end_turn(self) -> None:
        """End on a user turn where the provider would demand thinking that is gone."""
        tally = self.layout.tally
        if tally.header.demands_thinking and lacks_pending_thinking(tally.items):
            self.notify(markup.CARRY_ON)

    def notify(self, text: str) -> None:
        """Append a message of ours, or put it before a last step that the model is to continue."""
        layout = self.layout
        items, before = layout.tally.items, len(layout.messages)
        position = len(items)
        if is_continued(items):
            position = step_starts(items)[-1]
            before = layout.index(position)
        folded = max((fold.end for fold in layout.plan.folds), default=0)
        while before > folded and layout.source.items[before - 1].role == "system":
            before -= 1  # Anthropic refuses a user message after a system message
        self.layout = layout.revised(notices=(*layout.plan.notices, Notice(before, text, joins=layout.takes_turns)))
        self.unbind(position)

    def renew_notices(self, facts: markup.Facts) -> None:
        """Put one notice of the current facts in place of several, which may hold superseded ones."""
        if len(self.layout.plan.notices) > 1:
            self.layout = self.layout.revised(notices=())
            self.unbind(0)
            self.end_turn()
            self.show_facts(facts)

    def show_facts(self, facts: markup.Facts) -> None:
        if lines := markup.missing_facts(facts, self.layout.shown_facts()):
            self.notify(markup.notice(lines))
