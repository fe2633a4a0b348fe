"""Reads and checks a corpus as a lab has it: a directory in a known layout, a parent of one, or a manifest."""
