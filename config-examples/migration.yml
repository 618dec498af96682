# Every table of a dataset, once. Run it again to catch up before the cut-over.
#
#   bqferry plan   --config migration.yml
#   bqferry run    --config migration.yml --max-cost 500
#   bqferry verify --config migration.yml --deep --max-cost 500

source-catalog:
  hive-metastore-uris: bigquery://my-project

replica-catalog:
  hive-metastore-uris: glue://eu-west-1

table-replications:
- source-table:
    database-name: finance
    table-name: '*'
    exclude: ['tmp_*']
  replica-table:
    table-location: s3://my-lake/finance
  # The replica must equal the source, so what is deleted there is deleted here.
  # Dropping the replica of a whole table also takes a run with --allow-data-loss.
  replication-strategy: PROPAGATE_DELETES

# A table with an entry of its own is left out of the glob.
- source-table:
    database-name: finance
    table-name: ledger
  replica-table:
    table-location: s3://my-lake/finance/ledger
    partition-by: ['DATE_TRUNC(booked_on, MONTH) AS month']
    types: {bignumeric: 'decimal(38,12)'}
  replication-strategy: PROPAGATE_DELETES
