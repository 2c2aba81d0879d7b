"""Every decision, for every cluster. Nothing here does I/O or reads a clock."""
