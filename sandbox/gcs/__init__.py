"""A stand-in for the Cloud Storage JSON API."""
