"""The kind of task that is stated as an equation."""
