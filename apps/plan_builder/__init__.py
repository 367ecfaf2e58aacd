"""The New page: shared views, and one form for each task family."""
