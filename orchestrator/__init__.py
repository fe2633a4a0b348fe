"""Reads a corpus, expands an experiment into trials, dispatches, tracks, collects and reports."""
