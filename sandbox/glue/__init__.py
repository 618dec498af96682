"""Glue, SNS, SQS and STS: moto, behind a front that enforces Glue's limits."""
