"""./dev demo: make a BigQuery table, replicate it, and read the replica with Trino."""

import shlex
import subprocess
import sys

from google.cloud.bigquery import LoadJobConfig, SchemaField, Table, TimePartitioning

from sandbox import addresses, clients

SOURCE = f"{addresses.PROJECT}.demo.orders"
LOCATION = f"s3://{addresses.BUCKET}/demo/orders"
REPLICA = "demo.orders"

SCHEMA = [
    SchemaField("id", "INT64", "REQUIRED", description="Order number"),
    SchemaField("day", "DATE", description="When the order was placed"),
    SchemaField("total", "NUMERIC"),
    SchemaField(
        "customer", "RECORD", fields=[SchemaField("name", "STRING"), SchemaField("city", "STRING")]
    ),
    SchemaField("items", "STRING", "REPEATED"),
]
ORDERS = [
    (1, "2025-03-01", "19.99", {"name": "Ada", "city": "London"}, ["tea", "scones"]),
    (2, "2025-03-01", "5.25", {"name": "Grace", "city": "New York"}, ["coffee"]),
    (3, "2025-03-02", "42.00", {"name": "Edsger", "city": "Nuenen"}, ["ink", "paper"]),
    (4, "2025-03-03", "7.50", {"name": "Ada", "city": "London"}, ["tea"]),
]


def create_source() -> None:
    client = clients.bigquery()
    client.create_dataset(SOURCE.rpartition(".")[0], exists_ok=True)
    client.delete_table(SOURCE, not_found_ok=True)
    table = Table(SOURCE, SCHEMA)
    table.time_partitioning = TimePartitioning(field="day")
    client.create_table(table)
    rows = [{f.name: value for f, value in zip(SCHEMA, order, strict=True)} for order in ORDERS]
    client.load_table_from_json(rows, SOURCE, job_config=LoadJobConfig(schema=SCHEMA)).result()


def show_query(sql: str) -> None:
    print(f"\ntrino> {sql}")
    names, rows = clients.query_trino(sql)
    lines = [names, *([str(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def main(bqferry: str) -> int:
    create_source()
    print(f"Created the BigQuery table {SOURCE}: {len(ORDERS)} rows, partitioned by day.")
    metastore = addresses.thrift(addresses.METASTORE_PORT)
    command = [bqferry, "copy", SOURCE, LOCATION, "--metastore", metastore, "--as", REPLICA]
    print(f"\n$ {shlex.join(command)}", flush=True)
    if status := subprocess.call(command):
        return status
    show_query(f"DESCRIBE {REPLICA}")
    show_query(f"SELECT * FROM {REPLICA} ORDER BY id")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
