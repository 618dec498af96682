"""Datasets, tables and their rows, held in memory."""
