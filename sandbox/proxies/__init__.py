"""Proxies that put a request log and faults in front of the real services."""
