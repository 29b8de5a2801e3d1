"""What to tell a user whose requests have no price."""

from ctxbudget.profiles.names import is_known_host, maker_of
from ctxbudget.render.words import shortened

SET_A_PRICE = "Set a model's price under [[models]] in ctxbudget.toml."


def host_hint(model: str, provider: str | None) -> str | None:
    """For a well-known maker's model behind a host that is not known, such as a gateway."""
    maker = maker_of(model)
    if not (provider and maker and is_known_host(maker)) or is_known_host(provider):
        return None
    return (
        f"The host {shortened(provider, 60)} has no known prices. If it charges the maker's, "
        f"add --provider {maker} to usage, audit or status. "
        f'For later requests, give that to run or serve, or provider="{maker}" to wrap.'
    )
