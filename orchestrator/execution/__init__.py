"""Runs, and the execution of their plans: in this process, in a process pool or on a cluster."""
