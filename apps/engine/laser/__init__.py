"""The laser plate: its physics, reference solver, networks, measures and study."""
