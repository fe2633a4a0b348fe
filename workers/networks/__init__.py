"""Neural networks: the base classes, the training loop, devices, and the built-in architectures."""
