"""Redis, MinIO, Flower and workers as plain processes on this machine."""
