"""Reduces a failing history to fewer entries, steps and settings."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tests.model.execute import Mismatch, Report
from tests.model.history import Change, Damage, Entry, History, Reconfigure, Run, Step


def shrink_history(
    history: History,
    mismatch: Mismatch,
    execute: Callable[[History], Report],
    timeout_seconds: float,
) -> tuple[History, Mismatch]:
    """Returns the smallest history found whose entry has a mismatch of the same category."""
    deadline = time.monotonic() + timeout_seconds
    history = truncate_steps(history, mismatch)

    def try_candidate(candidate: History) -> bool:
        nonlocal history, mismatch
        if candidate == history or time.monotonic() > deadline:
            return False
        for found in execute(candidate).mismatches:
            if (found.entry_name, found.category) == (mismatch.entry_name, mismatch.category):
                history, mismatch = truncate_steps(candidate, found), found
                return True
        return False

    if not try_candidate(_isolate_entry(history, mismatch.entry_name)):
        # The mismatch depends on timing or on other entries, so replays would be slow and unsure.
        return history, mismatch
    chunk_size = len(history.steps) // 2
    while chunk_size:
        end = len(history.steps) - 1
        while end > 0:
            start = max(end - chunk_size, 0)
            try_candidate(replace(history, steps=history.steps[:start] + history.steps[end:]))
            end = min(start, len(history.steps) - 1)
        chunk_size //= 2
    for name in _list_optional_fields(Entry):
        try_candidate(_reset_entry_field(history, name))
    for index in range(len(history.steps)):
        for name in _list_optional_fields(Run):
            steps = list(history.steps)
            if index < len(steps) and isinstance(steps[index], Run):
                steps[index] = _reset_field(steps[index], name)
                try_candidate(replace(history, steps=tuple(steps)))
    return history, mismatch


def truncate_steps(history: History, mismatch: Mismatch) -> History:
    return replace(history, steps=history.steps[: mismatch.step_index + 1])


def _isolate_entry(history: History, name: str) -> History:
    [entry] = (entry for entry in history.entries if entry.name == name)

    def list_relevant_steps() -> Iterator[Step]:
        for step in history.steps:
            match step:
                case Change(source=entry.source) | Damage(entry_name=entry.name):
                    yield step
                case Reconfigure(Entry(name=entry.name)):
                    yield step
                case Run(only_source=None | entry.source):
                    yield replace(
                        step,
                        concurrent_changes=tuple(
                            c for c in step.concurrent_changes if c.source == entry.source
                        ),
                        expiring_sources=tuple({entry.source} & set(step.expiring_sources)),
                    )

    sources = tuple(source for source in history.sources if source.name == entry.source)
    return replace(history, sources=sources, entries=(entry,), steps=tuple(list_relevant_steps()))


def _list_optional_fields(cls: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(cls) if f.default is not dataclasses.MISSING]


def _reset_field(value: Any, name: str) -> Any:
    return replace(value, **{name: getattr(type(value), name)})


def _reset_entry_field(history: History, name: str) -> History:
    steps = tuple(
        Reconfigure(_reset_field(step.entry, name)) if isinstance(step, Reconfigure) else step
        for step in history.steps
    )
    entries = tuple(_reset_field(entry, name) for entry in history.entries)
    return replace(history, entries=entries, steps=steps)
