"""Where a request goes, and all that follows from that: profile, tokenizer, template and compaction settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from ctxbudget.config import CompactionSettings, Config, ToolSettings
from ctxbudget.counting import DEFAULT_TOKENIZER, counter
from ctxbudget.harnesses.conventions import between
from ctxbudget.harnesses.passages import BUILT_IN, Markers
from ctxbudget.profiles import Prices, maker_of, profile_for, template_for
from ctxbudget.profiles.base import Framing, Profile, Template


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    provider: str | None
    model: str
    maker: str | None  # of the model, whoever serves it
    profile: Profile
    tokenizer: str
    exact: bool  # the tokenizer is known to be the model's own
    count: Callable[[str], int]
    template: Template
    tool: Callable[[str], ToolSettings]  # by its name
    least_limit: int | None  # the lowest of the limits that tools have of their own
    markers: Markers
    compaction: CompactionSettings
    prices: Prices

    @classmethod
    def resolve(cls, config: Config, provider: str | None, model: str, format: str) -> "Route":
        """With no provider, the model's maker is assumed."""
        maker = maker_of(model)
        provider = provider or maker
        profile = profile_for(model, provider, format)
        own = config.model_for(provider, model)
        if own.output_limit:
            profile = replace(profile, output_limit=own.output_limit)
        if own.context_window:  # the built-in input limit belongs to the built-in window
            profile = replace(profile, input_limit=None)
        chosen = config.meter_for(provider, model)
        tokenizer = chosen.tokenizer or profile.tokenizer or DEFAULT_TOKENIZER
        if own.folder:
            tokenizer = f"{own.folder}/tokenizer.json"
            profile = replace(profile, family="folder", tokenizer=tokenizer, exact=True, folder=own.folder)
        count = counter(tokenizer)
        framing = Framing(*(getattr(chosen, name) for name in Framing.__struct_fields__))
        declared = [
            between(each.kind, each.start, each.end, "anywhere" if each.kind in ("user", "reminder") else "message")
            for each in config.markers
        ]
        return cls(
            provider=provider,
            model=model,
            maker=maker,
            profile=profile,
            tokenizer=tokenizer,
            exact=profile.exact and tokenizer == profile.tokenizer,
            count=count,
            template=template_for(profile, framing, count),
            tool=lru_cache(maxsize=1024)(config.tool),
            least_limit=min((each.max_result for each in config.tools if each.max_result), default=None),
            markers=Markers(declared) if declared else BUILT_IN,
            compaction=config.compaction_for(provider, model),
            prices=config.prices(),
        )
