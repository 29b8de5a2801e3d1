"""The providers' rules for what an image costs, from its size in pixels and the detail asked for."""

from collections.abc import Callable
from math import ceil, sqrt

from ctxbudget.profiles.base import Figures

_LOW_EDGE = 512
_GEMINI_BUDGETS = {"low": 280, "medium": 560, "high": 1120, "ultra_high": 2240}


def _within(width: float, height: float, edge: int) -> tuple[float, float]:
    scale = min(1, edge / max(width, height))
    return width * scale, height * scale


def _grid(width: float, height: float, side: int, budget: int, per_row: int = 0) -> int:
    """The square patches that cover an image, once it is shrunk until they fit the budget."""
    long = max(width, height)
    edge = min(round(long), round(long * side * sqrt(budget / (width * height))) + side)
    while True:
        across, down = (max(ceil(round(length * edge / long) / side), 1) for length in (width, height))
        if (tokens := (across + per_row) * down) <= budget:
            return tokens
        edge -= 1


def tiles(width: int, height: int, detail: str, figures: Figures) -> int:
    """The base, and the rate for each tile of 512 pixels once the short side is at most 768."""
    if detail == "low":
        return figures.image_base
    across, down = _within(width, height, 2048)
    scale = min(1, 768 / min(across, down))
    count = ceil(round(across * scale, 3) / 512) * ceil(round(down * scale, 3) / 512)
    return figures.image_base + round(figures.image_rate * max(count, 1))


def patches_32(width: int, height: int, detail: str, figures: Figures) -> int:
    """The rate for each patch. Where the budget is for the original size, high and low detail have smaller ones."""
    edge, budget = figures.image_edge, figures.image_budget
    if budget > 2500:
        edge, budget = {"low": (_LOW_EDGE, 256), "high": (2048, 2500)}.get(detail, (edge, budget))
    return figures.image_base + ceil(round(figures.image_rate * _grid(*_within(width, height, edge), 32, budget), 3))


def patches_28(width: int, height: int, detail: str, figures: Figures) -> int:
    return figures.image_base + _grid(*_within(width, height, figures.image_edge), 28, figures.image_budget)


def rows_42(width: int, height: int, detail: str, figures: Figures) -> int:
    """Patches with a token to end each row. A small image is first enlarged to the area of 544 by 544."""
    across, down = _within(width, height, _LOW_EDGE if detail == "low" else figures.image_edge)
    scale = max(1, 544 / sqrt(across * down))
    return figures.image_base + _grid(across * scale, down * scale, 42, figures.image_budget, per_row=1)


def flat(width: int, height: int, detail: str, figures: Figures) -> int:
    return 66 if detail == "low" else figures.image_base


def crops(width: int, height: int, detail: str, figures: Figures) -> int:
    """The base for the whole image, and again for each crop of one that is over 384 pixels."""
    if max(width, height) <= 384 or detail in ("low", "medium"):
        return flat(width, height, detail, figures)
    side = min(max(min(width, height) / 1.5, 256), 768)
    return figures.image_base * (1 + min(ceil(width / side) * ceil(height / side), figures.image_budget))


def filled(width: int, height: int, detail: str, figures: Figures) -> int:
    """The largest grid of the image's shape within the budget, whatever its size."""
    budget = _GEMINI_BUDGETS.get(detail, figures.image_budget)
    return int(sqrt(budget * width / height)) * int(sqrt(budget * height / width)) or budget


RULES: dict[str, Callable[[int, int, str, Figures], int]] = {
    rule.__name__: rule for rule in (tiles, patches_32, patches_28, rows_42, flat, crops, filled)
}
