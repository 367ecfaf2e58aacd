"""The comparison of up to eight experiments."""
