"""Selecting a sampling plan: screening, confirmation, acceptance tests, sealing and replication."""
