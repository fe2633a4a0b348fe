"""What the orchestrator and the workers agree on."""
