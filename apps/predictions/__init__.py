"""What-if queries, process maps and the `predict` command."""
