"""Local services that bqferry is tested against. See docs/sandbox.md."""
