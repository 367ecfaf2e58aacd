"""Finding, comparing and exporting experiments."""
