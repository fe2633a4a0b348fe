"""Computes error rates, confidence intervals and paired tests from a run's stored scores."""
