"""From an experiment file and a corpus to a plan."""
