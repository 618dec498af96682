# Years of history, one range at a time. The days are chosen on the command line,
# and a run that was interrupted can simply be started again.
#
#   bqferry plan --config backfill.yml --from 2022-01-01 --to 2022-12-31
#   bqferry run  --config backfill.yml --from 2022-01-01 --to 2022-12-31

source-catalog:
  hive-metastore-uris: bigquery://my-project

replica-catalog:
  hive-metastore-uris: thrift://metastore.example.com:9083

concurrency:
  extracts: 128
  copies: 64

# What your contract charges, for the estimate that `plan` shows.
prices:
  egress-usd-per-gib: 0.08

table-replications:
- source-table:
    database-name: web
    table-name: page_views
  replica-table:
    database-name: lake
    table-location: s3://my-lake/web/page_views
  copier-options:
    storage-class: INTELLIGENT_TIERING
