"""What a run's results are written as."""
