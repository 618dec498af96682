# A scheduled run over many tables. What has not changed is skipped.
#
#   LAKE_BUCKET=my-lake bqferry run --config nightly.yml

source-catalog:
  hive-metastore-uris: bigquery://data-project
  billing-project: etl-project
  staging-location: gs://etl-staging/bqferry

replica-catalog:
  hive-metastore-uris: thrift://metastore-1.example.com, thrift://metastore-2.example.com

# A key of your own, for the placeholders below.
lake: s3://${LAKE_BUCKET:my-lake}/warehouse

copier-options:
  canned-acl: bucket-owner-full-control
  s3-server-side-encryption: true

concurrency:
  copies: 16

table-replications:
# The last week of a large table, without its personal data.
- source-table:
    database-name: sales
    table-name: orders
    partition-filter: order_date >= DATE_SUB(CURRENT_DATE(), INTERVAL 7 DAY)
    exclude-columns: [email, shipping.phone]
  replica-table:
    table-location: ${lake}/sales/orders
  replication-strategy: UPSERT

# Date shards become the partitions of one table, `analytics.events`.
- source-table:
    database-name: analytics
    table-name: events_YYYYMMDD
  replica-table:
    table-location: ${lake}/analytics/events

# Every dimension table, each in its own folder.
- source-table:
    database-name: reference
    table-name: dim_*
    exclude: ['*_backup', '*_tmp']
  replica-table:
    table-location: ${lake}/reference
