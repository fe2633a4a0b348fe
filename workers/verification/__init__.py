"""Compares a questioned scan with references that may come from another scanner or pen."""
