"""GoogleSQL statements, run on DuckDB over the stored tables."""
