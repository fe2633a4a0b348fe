"""Identifies a plug-in by its files. Nothing here imports the plug-in, the registry or the store."""
