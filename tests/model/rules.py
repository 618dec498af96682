"""The vocabulary of the oracle: its rules, the cases left unspecified, and its state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, auto

from tests.model.history import Entry, Term
from tests.model.replica import Replica
from tests.model.source import Column, FrozenRow, Value


class Rule(Enum):
    """The specified cases. Coverage counts how often each one decided a comparison."""

    COPIED = auto()
    EMPTIED_BY_FILTER = auto()
    REPAIRED = auto()
    NOT_SELECTED = auto()
    OUTSIDE_SELECTION = auto()
    METADATA_ONLY = auto()
    DROPPED = auto()
    NULL_PARTITION_DROPPED = auto()
    MISSING_WITHOUT_EVIDENCE = auto()
    ARCHIVED_BY_SETTING = auto()
    ARCHIVED_BY_RECORDED_EXPIRY = auto()
    ARCHIVED_ON_REQUEST = auto()
    KEPT_ON_REQUEST = auto()
    ARCHIVE_RETAINED = auto()
    ARCHIVE_SUPERSEDED = auto()
    ARCHIVE_CONFLICT = auto()
    ARCHIVE_DAMAGED = auto()
    DATA_LOSS_ALLOWED = auto()
    PARTIALLY_EXPIRED = auto()
    START_OVER_LOSES_DATA = auto()
    NEW_FILTER_MATCHES_NOTHING = auto()
    UPSERT_AS_INCREMENT = auto()
    TYPE_CHANGED = auto()
    NO_REPLICA_TO_UPDATE = auto()
    UNKNOWN_EXCLUSION = auto()
    EXCLUDED_COLUMN_RENAMED = auto()


class Ambiguity(Enum):
    """Every case in which the specification allows more than one result."""

    CHOICE_ORDER = (
        "Choosing terms and partition-limit may apply before or after the row filter, and the "
        "NULL partition may sort first or last."
    )
    KEY_JUDGEMENT = (
        "A subquery over keys, or a term over the input of a NULL key, may or may not put a "
        "partition outside the selection."
    )
    SOURCE_DAYS = "A partition's source days may be recorded before or after the row filter."
    PARTIAL_EVIDENCE = (
        "Expiration accounts for only some days of a missing partition, or a coarser partition's "
        "expired day is back: it may count as expired or not."
    )
    REMAINING_DAYS = (
        "The remaining days of a partially expired partition were written, or the filter changed, "
        "but it gained no replicated row: the table may fail."
    )
    CONFLICTING_REQUESTS = "--archive-missing with PROPAGATE_DELETES may archive or drop."
    DAMAGE_OUTSIDE_SELECTION = "A damaged partition outside the selection may fail the table."
    EMPTY_OVERWRITE = "An overwrite that selects no row may empty the replica or change nothing."
    START_OVER = (
        "--start-over may need --allow-data-loss for a partition that an ordinary run would drop "
        "or supersede."
    )
    NO_SHARD = "With no date shard, the table may fail unless it has deletes to propagate."
    PREVIOUS_SETTINGS = (
        "After a partial or failed run, or the loss of _bqferry/, a rule that compares with the "
        "previous filter or schema may use any version since the last complete run."
    )
    EMPTY_FILTER = (
        "A changed filter that matches nothing may fail the table even if it would remove no row. "
        "Under --shard, a process whose share it does not match may keep its partitions."
    )
    POSSIBLE_RENAME = (
        "With excluded columns, a schema change that metadata cannot tell from a rename of one of "
        "them may fail the table."
    )
    STALE_EXCLUSION = "An excluded name that is neither at the source nor purged may be rejected."
    OTHER_MODE = (
        "METADATA_UPDATE may reject a purge or a type change. It, FULL_OVERWRITE and --start-over "
        "may skip the checks that compare with the previous filter or schema."
    )
    CONCURRENT_CHANGE = (
        "A source that changes during a run may fail its tables, and each partition may be from "
        "any of its versions."
    )
    GLUE_RECREATION = "Glue cannot rename, so a killed overwrite may leave partitions missing."
    UNTRACEABLE_SCHEMA = (
        "Columns that were replaced with no trace in metadata are a stated limit: the entry is "
        "not compared again."
    )


Reason = Rule | Ambiguity


class Mark(Enum):
    NONE = auto()
    ARCHIVED = auto()
    KEPT = auto()


class Action(Enum):
    KEEP = auto()
    COPY = auto()
    DROP = auto()


@dataclass(frozen=True)
class Record:
    """What the specification requires a replica to remember about one partition."""

    mark: Mark
    # The source's rows for the partition when it was copied, before and after the row filter.
    source_rows: frozenset[FrozenRow]
    copied_rows: frozenset[FrozenRow]
    row_terms: frozenset[Term]
    revision: int
    # The source partitions whose recorded expiry time has passed.
    expired_partitions: frozenset[date]


@dataclass(frozen=True)
class Failure:
    reason: Reason
    # Text that the error message must contain.
    message_part: str = ""
    # Whether the table fails before publishing, rather than after publishing the rest.
    is_blocking: bool = True


@dataclass(frozen=True)
class Outcome:
    """One allowed result for a partition. `record` is None if the partition is then absent."""

    reason: Reason
    action: Action
    record: Record | None = None
    failure: Failure | None = None


@dataclass(frozen=True)
class TableState:
    """The last observation of a replica, and each hidden state that is consistent with it."""

    replica: Replica = field(default_factory=Replica)
    records: Mapping[Value, frozenset[Record]] = field(default_factory=dict)
    damaged_partitions: frozenset[Value] = frozenset()
    is_metadata_deleted: bool = False
    # The settings under which the live partitions may have been copied.
    previous_entries: frozenset[Entry] = frozenset()
    # The source schemas, each with its exclusions, that the replica may have recorded last.
    previous_schemas: frozenset[tuple[tuple[Column, ...], tuple[str, ...]]] = frozenset()
    purged_columns: frozenset[str] = frozenset()
    # Each name that the source had in any earlier run.
    known_columns: frozenset[str] = frozenset()
