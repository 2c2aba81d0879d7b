"""Folders and logs on a local disk."""
