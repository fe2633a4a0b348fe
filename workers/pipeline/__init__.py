"""The stages from a scan to a score, and how they are trained. These are pure functions of arrays."""
