"""What a query job has scanned, and what on-demand pricing bills for it."""

from collections import Counter

from sandbox.bigquery.errors import BigQueryError
from sandbox.bigquery.storage.table import TableName

MEBIBYTE = 1 << 20
MINIMUM_BYTES = 10 * MEBIBYTE


class Meter:
    def __init__(self) -> None:
        self.tables: Counter[TableName] = Counter()
        self.met_row_policies = False
        self._metadata_views: set[TableName] = set()

    def scan(self, table: TableName, size: int) -> None:
        self.tables[table] += size

    def read_metadata(self, view: TableName) -> None:
        self._metadata_views.add(view)

    @property
    def data_bytes(self) -> int:
        return self.tables.total()

    @property
    def processed(self) -> int:
        return self.data_bytes + MINIMUM_BYTES * len(self._metadata_views)

    @property
    def billed(self) -> int:
        """A query that reads no bytes at all, such as COUNT(*), is free."""
        if not self.processed:
            return 0
        tables = sum(max(size, MINIMUM_BYTES) for size in self.tables.values())
        return -(-tables // MEBIBYTE) * MEBIBYTE + MINIMUM_BYTES * len(self._metadata_views)

    def check_limit(self, limit: str | int | None) -> None:
        # The API reads zero as "not set".
        if limit is not None and 0 < int(limit) < self.billed:
            raise BigQueryError(
                "bytesBilledLimitExceeded",
                f"Query exceeded limit for bytes billed: {limit}. "
                f"{self.billed} or higher required.",
            )
