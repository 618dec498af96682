"""The tests that are written in Python. The end-to-end tests in e2e/ are Rust."""
