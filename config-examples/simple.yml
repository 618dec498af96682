# One table, with every default: Parquet files, partitioned as the source is.
#
#   bqferry run --config simple.yml

source-catalog:
  hive-metastore-uris: bigquery://my-project

replica-catalog:
  hive-metastore-uris: thrift://metastore.example.com:9083

table-replications:
- source-table:
    database-name: sales
    table-name: orders
  replica-table:
    database-name: lake
    table-location: s3://my-lake/sales/orders
