"""Stored arrays to Plotly figures, as plain dictionaries."""
