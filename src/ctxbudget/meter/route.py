"""Where a request goes, and all that follows from that: profile, tokenizer, template and compaction settings."""

from collections.abc import Callable
from dataclasses import dataclass

from ctxbudget.config import CompactionSettings, Config
from ctxbudget.counting import DEFAULT_TOKENIZER, counter
from ctxbudget.profiles import maker_of, profile_for, template_for
from ctxbudget.profiles.base import Framing, Profile, Template


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    provider: str | None
    model: str
    profile: Profile
    tokenizer: str
    exact: bool  # the tokenizer is known to be the model's own
    count: Callable[[str], int]
    template: Template
    retrieval_tools: frozenset[str]
    compaction: CompactionSettings

    @classmethod
    def resolve(cls, config: Config, provider: str | None, model: str, format: str) -> "Route":
        """With no provider, the model's maker is assumed."""
        provider = provider or maker_of(model)
        profile = profile_for(model, provider, format)
        chosen = config.meter_for(provider, model)
        tokenizer = chosen.tokenizer or profile.tokenizer or DEFAULT_TOKENIZER
        count = counter(tokenizer)
        framing = Framing(*(getattr(chosen, name) for name in Framing.__struct_fields__))
        return cls(
            provider=provider,
            model=model,
            profile=profile,
            tokenizer=tokenizer,
            exact=profile.exact and tokenizer == profile.tokenizer,
            count=count,
            template=template_for(profile, framing, count),
            retrieval_tools=frozenset(config.budget.retrieval_tools),
            compaction=config.compaction_for(provider, model),
        )
