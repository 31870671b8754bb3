"""Freezing a message in the caller, and thawing it for a backend."""
