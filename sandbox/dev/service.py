"""The description of one service."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sandbox.dev import layout


@dataclass
class Service:
    name: str
    ports: list[int]
    command: list[str]
    is_ready: Callable[[], bool]
    environment: dict[str, str] = field(default_factory=dict)
    # Configuration written, and links made, in the service's folder before each start.
    files: dict[str, str] = field(default_factory=dict)
    links: dict[str, Path] = field(default_factory=dict)
    # Sources and pins. A running service is restarted when they change.
    inputs: list[Path] = field(default_factory=list)
    cwd: Path | None = None
    after_start: Callable[[], None] | None = None

    @property
    def folder(self) -> Path:
        return layout.RUN / self.name

    @property
    def log(self) -> Path:
        return layout.RUN / f"{self.name}.log"

    @property
    def record(self) -> Path:
        return layout.RUN / f"{self.name}.process"

    def fingerprint(self) -> str:
        settings = (self.command, self.environment, self.files, self.links, self.cwd)
        digest = hashlib.sha256(repr(settings).encode())
        for path in self.inputs:
            digest.update(path.read_bytes())
        return digest.hexdigest()

    def write_configuration(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in (*self.files, *self.links):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).unlink(missing_ok=True)
        for name, text in self.files.items():
            (self.folder / name).write_text(text)
        for name, target in self.links.items():
            (self.folder / name).symlink_to(target)
