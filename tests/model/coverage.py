"""Names the features that a comparison exercises."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from tests.model import history
from tests.model.history import Catalog, Entry, Run, SourceKind
from tests.model.rules import Ambiguity, Rule

# A group and a name.
Feature = tuple[str, str]

RECONFIGURABLE_SETTINGS = (
    "terms", "partition_limit", "excluded_columns", "strategy", "mode", "transfer",
    "location_index",
)  # fmt: skip

_REQUIRED_NAMES: dict[str, tuple[Any, ...]] = {
    "catalog": get_args(Catalog),
    "source": get_args(SourceKind),
    "key": get_args(history.KeyKind),
    "term": get_args(history.TermKind),
    "format": get_args(history.Format),
    "transfer": get_args(history.Transfer),
    "strategy": get_args(history.Strategy),
    "mode": get_args(history.Mode),
    "entry": ("view", "partition-limit", "exclude-columns"),
    "changed setting": RECONFIGURABLE_SETTINGS,
    "change": (*get_args(history.ChangeKind), "expire-partition", "expire-shard"),
    "concurrent change": ("rows", "schema"),
    "damage": get_args(history.DamageKind),
    "flag": (*get_args(history.Flag), "--from", "--to"),
    "run": (*get_args(history.Concurrency), "housekeep", "no-grace-period"),
    "result": ("succeeded", "failed", "killed", "verified", "read-by-trino"),
}
_REPORTED_NAMES = _REQUIRED_NAMES | {
    "rule": tuple(rule.name for rule in Rule),
    "ambiguity": tuple(ambiguity.name for ambiguity in Ambiguity),
}


def list_features(entry: Entry, kind: SourceKind, catalog: Catalog, run: Run) -> Iterator[Feature]:
    yield from [("catalog", catalog), ("source", kind), ("run", run.concurrency)]
    yield from ((g, getattr(entry, g)) for g in ("key", "format", "transfer", "strategy", "mode"))
    yield from (("term", term.kind) for term in entry.terms)
    yield from (("flag", flag) for flag in run.flags)
    conditions = {
        ("entry", "view"): entry.is_view,
        ("entry", "partition-limit"): entry.partition_limit is not None,
        ("entry", "exclude-columns"): bool(entry.excluded_columns),
        ("flag", "--from"): run.from_day is not None,
        ("flag", "--to"): run.to_day is not None,
        ("run", "housekeep"): run.command == "housekeep",
        ("run", "no-grace-period"): not run.has_grace_period,
    }
    yield from (feature for feature, is_present in conditions.items() if is_present)


def list_unreached(coverage: Counter[Feature]) -> list[str]:
    return [f"{g} {n}" for g, names in _REQUIRED_NAMES.items() for n in names if not coverage[g, n]]


def format_coverage(coverage: Counter[Feature]) -> str:
    lines = []
    for group, names in _REPORTED_NAMES.items():
        counts = " ".join(f"{name}={coverage[group, name]}" for name in names)
        indent = f"{group:18}"
        lines += textwrap.wrap(
            counts, 100, initial_indent=indent, subsequent_indent=" " * 18, break_on_hyphens=False
        )
    return "\n".join(lines)
