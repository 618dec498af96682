"""A BigQuery stand-in: its own catalog and jobs, with local-bigquery translating the SQL."""
