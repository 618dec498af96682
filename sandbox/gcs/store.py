"""Buckets and objects on disk: resources in SQLite, each object's bytes in a file."""

import base64
import json
import sqlite3
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c

type Resource = dict[str, Any]

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS buckets (name TEXT PRIMARY KEY, project TEXT, resource TEXT);
CREATE TABLE IF NOT EXISTS objects (
    bucket TEXT, name TEXT, file TEXT, resource TEXT, PRIMARY KEY (bucket, name)
);
"""


@dataclass
class StoredObject:
    resource: Resource
    path: Path


class Draft:
    """The bytes of an object that is still being uploaded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._checksum = google_crc32c.Checksum()
        path.touch()

    def append(self, data: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(data)
        self._checksum.update(data)
        self.size += len(data)

    @property
    def crc32c(self) -> str:
        return base64.b64encode(self._checksum.digest()).decode()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)


class Store:
    def __init__(self, folder: Path) -> None:
        self._files = folder / "objects"
        self._files.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(folder / "index.sqlite", autocommit=True)
        self._db.executescript(_SCHEMA)
        self._last_generation = 0

    def bucket(self, name: str) -> Resource | None:
        row = self._db.execute("SELECT resource FROM buckets WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def buckets(self, project: str, prefix: str, after: str) -> Iterator[Resource]:
        query = "SELECT name, resource FROM buckets WHERE project = ? AND name > ? ORDER BY name"
        for name, resource in self._db.execute(query, (project, after)):
            if name.startswith(prefix):
                yield json.loads(resource)

    def add_bucket(self, project: str, resource: Resource) -> None:
        row = (resource["name"], project, json.dumps(resource))
        self._db.execute("INSERT INTO buckets VALUES (?, ?, ?)", row)

    def update_bucket(self, resource: Resource) -> None:
        row = (json.dumps(resource), resource["name"])
        self._db.execute("UPDATE buckets SET resource = ? WHERE name = ?", row)

    def delete_bucket(self, name: str) -> None:
        self._db.execute("DELETE FROM buckets WHERE name = ?", (name,))

    def object(self, bucket: str, name: str) -> StoredObject | None:
        query = "SELECT resource, file FROM objects WHERE bucket = ? AND name = ?"
        row = self._db.execute(query, (bucket, name)).fetchone()
        return StoredObject(json.loads(row[0]), self._files / row[1]) if row else None

    def objects(self, bucket: str, prefix: str = "", after: str = "") -> Iterator[Resource]:
        query = "SELECT name, resource FROM objects WHERE bucket = ? AND name >= ? ORDER BY name"
        for name, resource in self._db.execute(query, (bucket, max(prefix, after))):
            if not name.startswith(prefix):
                return
            if name != after:
                yield json.loads(resource)

    def new_draft(self) -> Draft:
        return Draft(self._files / uuid.uuid4().hex)

    def next_generation(self) -> int:
        """Microseconds since the epoch, like Google's, and never the same twice."""
        self._last_generation = max(self._last_generation + 1, time.time_ns() // 1000)
        return self._last_generation

    def put_object(self, resource: Resource, draft: Draft) -> None:
        self.delete_object(resource["bucket"], resource["name"])
        row = (resource["bucket"], resource["name"], draft.path.name, json.dumps(resource))
        self._db.execute("INSERT INTO objects VALUES (?, ?, ?, ?)", row)

    def delete_object(self, bucket: str, name: str) -> None:
        if stored := self.object(bucket, name):
            self._db.execute("DELETE FROM objects WHERE bucket = ? AND name = ?", (bucket, name))
            stored.path.unlink()
