"""Times a table that needs queries, `verify --deep` and deletion, against `./dev up`.

python -m bench.reshape BINARY
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from bench.sandboxed import THRIFT, Site, cell, fresh_site
from bench.world import Usage, expect
from sandbox import addresses, clients

ROWS_PER_PARTITION = 500


def measure(site: Site, partitions: int) -> Iterator[Usage]:
    bigquery = clients.bigquery()
    bigquery.create_dataset(site.name)
    bigquery.query_and_wait(
        f"CREATE TABLE `{site.table('t')}` AS SELECT id, MOD(id, {partitions}) AS shop, "
        f"CAST(id AS STRING) AS note FROM UNNEST(GENERATE_ARRAY(1, {site.rows})) AS id"
    )
    replica = {"table-location": f"s3://{addresses.BUCKET}/{site.name}", "partition-by": ["shop"]}
    entry = {"source-table": {"database-name": site.name, "table-name": "t"}}
    config = {
        "source-catalog": {"hive-metastore-uris": f"bigquery://{addresses.PROJECT}"},
        "replica-catalog": {"hive-metastore-uris": THRIFT},
        "table-replications": [{**entry, "replica-table": replica}],
    }
    (site.folder / "config.yml").write_text(json.dumps(config))
    yield site.run("check", "--config", "config.yml")[0]
    steps = [
        ("plan", "status", "replicate"),
        ("run", "partitions_copied", partitions),
        ("run", "status", "unchanged"),
        ("verify --deep", "status", "matches"),
        ("run --force", "partitions_copied", partitions),
        (
            "housekeep --housekeeping.expired-path-duration=0s",
            "folders_deleted",
            partitions,
        ),
    ]
    for command, field, wanted in steps:
        usage, report = site.run(*command.split(), "--config", "config.yml")
        report["folders_deleted"] = len(report.get("deleted", []))
        expect(f"the {field} of `{command}`", report[field], wanted)
        yield usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    binary = parser.parse_args().binary
    for partitions in (50, 500):
        with fresh_site(binary, partitions * ROWS_PER_PARTITION) as site:
            figures = " | ".join(map(cell, measure(site, partitions)))
        print(f"| {partitions} partitions | {figures} |", flush=True)


if __name__ == "__main__":
    main()
