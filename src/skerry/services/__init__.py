"""The driver of a named app: a spec's, or a detached function's."""
