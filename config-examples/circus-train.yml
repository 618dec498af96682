# A file written for Circus Train and its BigQuery plugin. Keys that mean nothing
# to bqferry, such as `max-maps`, are accepted with a note.
#
#   bqferry --config=circus-train.yml

extension-packages: com.hotels.bdp.circustrain.bigquery

source-catalog:
  name: bigquery
  hive-metastore-uris: bigquery://my-project

replica-catalog:
  name: lake
  hive-metastore-uris: thrift://metastore.example.com:9083

gcp-security:
  credential-provider: /etc/bqferry/service-account.json

housekeeping:
  expired-path-duration: P7D
  schema-name: circus_train

copier-options:
  max-maps: 20

table-replications:
- source-table:
    database-name: marketing
    table-name: ad_clicks
  replica-table:
    database-name: lake
    table-name: bigquery_ad_clicks
    table-location: s3://my-lake/marketing/ad_clicks/
  copier-options:
    circustrain-bigquery-partition-by: click_date
    circustrain-bigquery-partition-filter: click_date >= DATE_SUB(CURRENT_DATE(), INTERVAL 3 DAY)
