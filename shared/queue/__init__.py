"""What clients and workers share on a cluster: the broker, the fair queue and the heartbeats."""
