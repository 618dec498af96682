"""The code behind ./dev. It runs on the system's python3, so it uses only the standard library."""


class SandboxError(Exception):
    """A failure that ./dev reports without a traceback."""
