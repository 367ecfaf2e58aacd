"""The symbolic form of an equation task, its parser and its validity checks."""
