"""Training and evaluating networks through work units."""
