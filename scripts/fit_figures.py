"""Fit the figures that models.toml names under `fit` to recorded requests, and write them to fitted.json.

    python scripts/fit_figures.py DATA

A count is linear in these figures, so the fit is a linear programme that minimises relative error. Each source repository
is then left out in turn and predicted from the others. That validates the figures; the templates saw all sources.
"""

import argparse
import dataclasses
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zstandard
from msgspec.structs import replace
from scipy import sparse
from scipy.optimize import linprog

from ctxbudget.config import Config
from ctxbudget.formats import FORMATS
from ctxbudget.meter.route import Route
from ctxbudget.meter.tally import Tally
from ctxbudget.profiles import Framing, template_for
from ctxbudget.profiles.base import Figures
from ctxbudget.profiles.table import DATA, rules_for

PROVIDERS = ("openai", "anthropic", "google", "vertex")
LEFT_OUT = {"images", "documents", "audio_video", "opaque_reasoning", "pro_mode"}
STEP = 10  # large enough to see the slope of a figure that is not whole

Unknown = tuple[str, str]  # a rule's name, and a figure


class Equation(NamedTuple):
    source: str
    group: str
    reported: int
    known: int  # the count with every unknown at zero
    slopes: dict[Unknown, float]


def total(row: dict[str, Any], route: Route, figures: Figures) -> int:
    wire = FORMATS[row["format"]]
    messages = wire.messages(row["request"])
    lead = wire.lead(messages)
    template = template_for(replace(route.profile, figures=figures), Framing(), route.tokenizer, route.count)
    tally = Tally(dataclasses.replace(route, template=template), wire.header(row["request"], messages[:lead]))
    tally.extend(map(wire.item, messages[lead:]))
    return tally.reading().total


def equation(row: dict[str, Any]) -> Equation:
    owners: dict[str, str] = {}
    for rule in rules_for(row["model"], row["provider"], row["format"]):
        owners = {name: owner for name, owner in owners.items() if name not in rule.figures}
        owners |= dict.fromkeys(rule.fit, rule.name)
    route = Route.resolve(Config(), row["provider"], row["model"], row["format"])
    # Measured from 1, since a figure of 0 can mean that a model lacks the feature.
    ones = replace(route.profile.figures, **dict.fromkeys(owners, 1))
    base = total(row, route, ones)
    slopes = {
        (owner, name): (total(row, route, replace(ones, **{name: 1 + STEP})) - base) / STEP
        for name, owner in owners.items()
    }
    group = f"{row['provider']} {row['format']}, {'tools' if 'tools' in row['tags'] else 'no tools'}"
    known = round(base - sum(slopes.values()))
    return Equation(row["source"], group, row["input_tokens"], known, {key: s for key, s in slopes.items() if s})


def solve(equations: list[Equation]) -> dict[Unknown, float]:
    unknowns = sorted({key for each in equations for key in each.slopes})
    slopes = sparse.csr_matrix([[each.slopes.get(key, 0) for key in unknowns] for each in equations])
    # A test suite repeats itself, so a source's say grows only with the root of its number of rows.
    rows = Counter((each.source, each.group) for each in equations)
    weights = [1 / each.reported / rows[each.source, each.group] ** 0.5 for each in equations]
    identity = sparse.identity(len(equations))
    result = linprog(
        [1e-6] * 2 * len(unknowns) + weights * 2,
        A_eq=sparse.hstack([slopes, -slopes, identity, -identity]),
        b_eq=[each.reported - each.known for each in equations],
    )
    values = result.x[: len(unknowns)] - result.x[len(unknowns) : 2 * len(unknowns)]
    return {
        key: round(float(value), 2) if Figures.__annotations__[key[1]] is float else round(value)
        for key, value in zip(unknowns, values, strict=True)
    }


def error(each: Equation, values: dict[Unknown, float]) -> float:
    predicted = round(each.known + sum(slope * values.get(key, 0) for key, slope in each.slopes.items()))
    return 100 * abs(predicted - each.reported) / each.reported


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with zstandard.open(parser.parse_args().data / "usage/requests.jsonl.zst", "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if row["provider"] in PROVIDERS and not row["repeat"]]
    equations = [equation(row) for row in rows if not LEFT_OUT & set(row["tags"])]

    values = solve(equations)
    fitted = defaultdict(dict)
    for (rule, figure), value in values.items():
        fitted[rule][figure] = value
    (DATA / "fitted.json").write_text(json.dumps(fitted, indent=2) + "\n")

    errors = defaultdict(list)
    for source in {each.source for each in equations}:
        without = solve([each for each in equations if each.source != source])
        for each in equations:
            if each.source == source:
                errors[each.group].append((error(each, values), error(each, without)))
    print(f"{'error in percent':40}{'rows':>5}{'median':>8}{'p90':>6}   with the row's source left out")
    for group, pairs in sorted(errors.items()):
        (median, held_median), (p90, held_p90) = np.percentile(pairs, (50, 90), axis=0)
        print(f"{group:40}{len(pairs):5}{median:8.1f}{p90:6.1f}{held_median:8.1f}{held_p90:6.1f}")


if __name__ == "__main__":
    main()
