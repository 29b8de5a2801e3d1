"""A loaded configuration, and which of its entries apply to a provider and model.

Each section is a stack of layers, most specific first. A field comes from the first layer that sets it, and among
equally specific entries only the first is a layer. Names match exactly.
"""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct, structs

from ctxbudget.config.schema import (
    BudgetSettings,
    CompactionSection,
    MarkerSettings,
    MeterSection,
    MeterSettings,
    ModelSettings,
    ProviderSettings,
    ToolSettings,
)
from ctxbudget.profiles import Prices, Rates, maker_of


class CompactionSettings(Struct, frozen=True):
    """Exactly one of `retain_ratio` and `retain_tokens` is set."""

    auto: bool = True
    strategy: str = "window"
    summarize: bool = True
    threshold_ratio: float = 0.8
    threshold_tokens: int | None = None
    retain_ratio: float | None = 0.16
    retain_tokens: int | None = None
    max_tokens: int = 65536
    compaction_retries: int = 1
    max_overflow_retries: int = 1
    summarization_provider: str | None = None
    summarization_model: str | None = None
    context_window: int | None = None
    cache_seconds: int | None = None
    overflow_patterns: tuple[str, ...] = ()


class Setting(NamedTuple):
    key: str  # "compaction.threshold_ratio"
    value: Any
    source: str  # "default", "profile", or the file and the entry in it


class _Choice(NamedTuple):
    value: Any
    entry: str


_Layer = tuple[str, Struct]
_MODEL_KEYS = ModelSettings.__struct_fields__[2:]  # all but those that say which model it is
_TOOL_KEYS = ToolSettings.__struct_fields__[1:]
_ANY_TOOL = ToolSettings("*")


class Config(Struct, frozen=True):
    """Checked, immutable settings. Get a `Config` from `load_config`, and pass it as `config=`.

    >>> config = load_config({"compaction": {"threshold_ratio": 0.7}})
    >>> config.compaction_for("openai", "gpt-4o").threshold_ratio
    0.7
    """

    meter: MeterSection = MeterSection()
    budget: BudgetSettings = BudgetSettings()
    compaction: CompactionSection = CompactionSection()
    providers: Mapping[str, ProviderSettings] = {}
    models: tuple[ModelSettings, ...] = ()
    tools: tuple[ToolSettings, ...] = ()
    markers: tuple[MarkerSettings, ...] = ()
    origin: str = "configuration"  # the file, if there was one
    budget_keys: frozenset[str] = frozenset()  # those that the user set

    def meter_for(self, provider: str | None, model: str | None) -> MeterSettings:
        """The token-counting settings that the user gave for a model. The model's profile supplies the rest."""
        return MeterSettings(**{key: choice.value for key, choice in self._meter(provider, model).items()})

    def compaction_for(self, provider: str | None, model: str | None) -> CompactionSettings:
        """The compaction settings for a provider and model, with their overrides applied."""
        return CompactionSettings(**{key: choice.value for key, choice in self._compaction(provider, model).items()})

    def model_for(self, provider: str | None, model: str) -> ModelSettings:
        """The `[[models]]` settings that match a provider and model, merged."""
        chosen = _choose(self._models(provider, model), _MODEL_KEYS)
        return ModelSettings(model, provider, **{key: choice.value for key, choice in chosen.items()})

    def with_compaction(self, **fields: Any) -> "Config":
        """A copy with these compaction settings for every provider and model."""
        section, put = self.compaction, partial(structs.replace, **fields)
        policies = {key: tuple(map(put, getattr(section, key))) for key in ("provider_policies", "model_policies")}
        return structs.replace(self, compaction=put(section, **policies))

    def tool(self, name: str) -> ToolSettings:
        """The settings for a tool. Each field comes from the first matching `[[tools]]` entry that sets the field."""
        layers: list[_Layer] = [("", each) for each in self.tools if name == each.name or fnmatchcase(name, each.name)]
        if name in self.budget.retrieval_tools:
            layers.append(("", ToolSettings(name, retrieved=True)))
        if not layers:
            return _ANY_TOOL
        chosen = {key: choice.value for key, choice in _choose(layers, _TOOL_KEYS).items()}
        return ToolSettings(name, **chosen | ({"max_result": None} if chosen.get("clamp") is False else {}))

    def prices(self) -> Prices:
        """Model prices: those in the configuration first, then the published ones."""
        return Prices(self._rates)

    def _rates(self, provider: str | None, model: str) -> Rates | None:
        own = self.model_for(provider or maker_of(model), model)
        if own.input_price is None or own.output_price is None:
            return None
        read = own.input_price if own.cache_read_price is None else own.cache_read_price
        write = own.input_price if own.cache_write_price is None else own.cache_write_price
        hour = write if own.cache_write_1h_price is None else own.cache_write_1h_price
        return Rates(own.input_price / 1e6, read / 1e6, write / 1e6, hour / 1e6, own.output_price / 1e6)

    def _models(self, provider: str | None, model: str | None) -> list[_Layer]:
        return [*_first("models", self.models, provider, model), *_first("models", self.models, None, model)]

    def explain(self, provider: str | None, model: str | None) -> list[Setting]:
        """Every setting for a model, with its source. The value is None where the model's profile decides."""
        budget = {key: _Choice(getattr(self.budget, key), "budget") for key in self.budget_keys}
        settings = [
            *self._explain("meter", MeterSettings(), self._meter(provider, model), "profile"),
            *self._explain("budget", self.budget, budget),
            *self._explain("compaction", CompactionSettings(), self._compaction(provider, model)),
        ]
        for key, (value, entry) in _choose(self._models(provider, model), _MODEL_KEYS).items():
            settings.append(Setting(f"models.{key}", value, f"{self.origin}: {entry}"))
        for table, entries in (("tools", self.tools), ("markers", self.markers)):
            for index, each in enumerate(entries):
                entry = f"{table}[{index}]"
                chosen = _choose([(entry, each)], each.__struct_fields__)
                settings += [one for one in self._explain(entry, each, chosen) if one.value is not None]
        name = self.compaction_for(provider, model).summarization_provider
        if name is not None and (reached := self.providers.get(name)):
            table = f"providers.{name}"
            shown = structs.replace(reached, base_url=reached.public_url)
            settings += self._explain(table, shown, _choose([(table, shown)], shown.__struct_fields__))
        return settings

    def _explain(
        self, table: str, defaults: Struct, chosen: Mapping[str, _Choice], otherwise: str = "default"
    ) -> list[Setting]:
        return [
            Setting(f"{table}.{key}", chosen[key].value, f"{self.origin}: {chosen[key].entry}")
            if key in chosen
            else Setting(f"{table}.{key}", default, otherwise)
            for key, default in structs.asdict(defaults).items()
        ]

    def _meter(self, provider: str | None, model: str | None) -> dict[str, _Choice]:
        meter = self.meter
        exact = _first("meter.model_policies", meter.model_policies, provider, model)
        layers = [
            *(exact or _first("meter.model_policies", meter.model_policies, None, model)),
            *_first("meter.provider_policies", meter.provider_policies, provider),
            ("meter.default_tokenizer", MeterSettings(meter.default_tokenizer)),
        ]
        return _choose(layers, MeterSettings.__struct_fields__)

    def _compaction(self, provider: str | None, model: str | None) -> dict[str, _Choice]:
        section = self.compaction
        layers = [
            *_first("compaction.model_policies", section.model_policies, provider, model),
            *self._models(provider, model),
            *_first("compaction.provider_policies", section.provider_policies, provider),
            ("compaction", section),
        ]
        chosen = _choose(layers, CompactionSettings.__struct_fields__)
        retention = ("retain_ratio", "retain_tokens")
        for entry, layer in layers:
            if _choose([(entry, layer)], retention):
                chosen |= {key: _Choice(getattr(layer, key), entry) for key in retention}
                break
        return {key: _Choice(None if value == "" else value, entry) for key, (value, entry) in chosen.items()}


def _first(table: str, policies: Sequence[Any], provider: str | None, model: str | None = None) -> list[_Layer]:
    for index, policy in enumerate(policies):
        if policy.provider == provider and getattr(policy, "model", None) == model:
            return [(f"{table}[{index}]", policy)]
    return []


def _choose(layers: Sequence[_Layer], keys: Iterable[str]) -> dict[str, _Choice]:
    return {
        key: _Choice(value, entry)
        for key in keys
        for entry, layer in reversed(layers)
        if (value := getattr(layer, key, None)) is not None
    }
