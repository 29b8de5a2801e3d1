"""Whose prices apply to a request that went to a host with none of its own, such as a gateway."""

from collections.abc import Sequence

from ctxbudget.profiles.names import is_known_host
from ctxbudget.profiles.prices import Prices


def billed_by(prices: Prices, model: str, host: str | None, providers: Sequence[str]) -> str | None:
    """The first of the user's `providers` that has a price for the model. A host that is known or priced stays."""
    if not (providers and host) or is_known_host(host):
        return host
    return next((each for each in (host, *providers) if prices.rates(model, each)), host)
