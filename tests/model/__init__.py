"""The model test. See docs/model-test.md."""
