"""Faults that tests arm, and the rules for when one fires."""

import random
import re
from collections.abc import Collection
from typing import Any


class Fault:
    """One armed fault. `options` is the JSON that was posted."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.action: str = options["action"]
        self.fired = 0
        self._pattern = re.compile(options["match"])
        times = options.get("times", 1)
        self._times = None if times is None else int(times)
        self._skip = int(options.get("skip", 0))
        self._min_bytes = int(options.get("min_bytes", 0))
        self._probability = float(options.get("probability", 1))
        self._random = random.Random(options.get("seed"))

    @property
    def seconds(self) -> float:
        return float(self.options.get("seconds", 1))

    def fires_on(self, subject: str, size: int) -> bool:
        """Count this request against the fault and say whether it is hit."""
        if self._times is not None and self.fired >= self._times:
            return False
        if size < self._min_bytes or not self._pattern.search(subject):
            return False
        if self._skip > 0:
            self._skip -= 1
            return False
        if self._random.random() >= self._probability:
            return False
        self.fired += 1
        return True


def first_firing(
    faults: Collection[Fault], actions: Collection[str], subject: str, size: int
) -> Fault | None:
    """The oldest fault with one of these actions that the request sets off."""
    return next((f for f in faults if f.action in actions and f.fires_on(subject, size)), None)
