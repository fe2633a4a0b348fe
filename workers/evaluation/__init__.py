"""From raw scores to rates, and each writer's contribution to them. These are pure functions of arrays."""
