"""Datasets and tables as the REST API shows them."""

from sandbox.bigquery.errors import Json
from sandbox.bigquery.storage.catalog import Dataset
from sandbox.bigquery.storage.partitioning import STREAMING
from sandbox.bigquery.storage.schema import schema_to_json
from sandbox.bigquery.storage.table import Partition, Table


def dataset_resource(dataset: Dataset) -> Json:
    return dataset.properties | {
        "kind": "bigquery#dataset",
        "etag": str(dataset.modified),
        "id": str(dataset),
        "datasetReference": {"projectId": dataset.project, "datasetId": dataset.name},
        "creationTime": str(dataset.created),
        "lastModifiedTime": str(dataset.modified),
        "location": dataset.location,
        "type": "DEFAULT",
    }


def table_summary(table: Table) -> Json:
    """An entry of tables.list, which has no schema, no counts and no modification time."""
    listed = ("friendlyName", "labels", "expirationTime", "clustering", "requirePartitionFilter")
    summary: Json = {
        "kind": "bigquery#table",
        "id": str(table.name),
        "tableReference": table.name.to_json(),
        "type": table.kind,
        "creationTime": str(table.created),
        **{key: table.properties[key] for key in listed if key in table.properties},
        **(table.partitioning.to_json() if table.partitioning else {}),
    }
    if "timePartitioning" in summary and summary.get("requirePartitionFilter"):
        summary["timePartitioning"]["requirePartitionFilter"] = True
    return summary


def table_resource(
    table: Table, location: str, partition_id: str | None = None, basic: bool = False
) -> Json:
    resource = table.properties | table_summary(table)
    resource |= {"etag": str(table.modified), "location": location}
    if table.schema:
        resource["schema"] = schema_to_json(table.schema)
    counts = Partition(0, table.total_rows, table.total_bytes, table.modified)
    if partition_id is not None:
        table.check_decorator(partition_id)
        counts = table.partitions.get(partition_id, Partition(0, 0, 0, table.modified))
        decorated = table.name._replace(table=f"{table.name.table}${partition_id}")
        resource |= {"id": str(decorated), "tableReference": decorated.to_json()}
    if basic:
        return resource
    resource |= {
        "numRows": str(counts.rows),
        "numBytes": str(counts.logical_bytes),
        "numLongTermBytes": "0",
        "numTotalLogicalBytes": str(counts.logical_bytes),
        "numActiveLogicalBytes": str(counts.logical_bytes),
        "numLongTermLogicalBytes": "0",
        "lastModifiedTime": str(counts.modified),
    }
    buffer = table.partitions.get(STREAMING)
    if table.partitioning and partition_id is None:
        resource["numPartitions"] = str(len(table.partitions) - bool(buffer))
    if buffer:
        resource["streamingBuffer"] = {
            "estimatedRows": str(buffer.rows),
            "estimatedBytes": str(buffer.logical_bytes),
            "oldestEntryTime": str(buffer.modified),
        }
    return resource
