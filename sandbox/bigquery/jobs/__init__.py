"""Query, extract, load and copy jobs."""
