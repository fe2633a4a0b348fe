"""Uses a model on files: lists scans, stores enrolments, verifies batches of claims and reports on them."""
