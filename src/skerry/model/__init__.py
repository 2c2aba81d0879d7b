"""The words that every layer shares: resources, roles, exits and errors."""
