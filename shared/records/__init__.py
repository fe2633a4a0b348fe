"""The records package."""
