"""The programs that produce the figures of docs/benchmarks.md. `python -m benchmarks` prints the speeds."""
