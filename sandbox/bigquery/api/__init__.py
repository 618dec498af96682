"""The REST methods."""
