"""Searches, comparisons and mixtures, as decisions over the results of units of work."""
