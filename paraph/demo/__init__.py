"""The demo, and the synthetic signatures that it runs on."""
