"""Specs: their types, reading them from files, and turning them into a plan for the core."""
