"""Reference solutions: closed forms, classical solvers and uploaded data."""
