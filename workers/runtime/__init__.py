"""Runs jobs: loads their inputs from the store, calls the science, and stores what it returns."""
