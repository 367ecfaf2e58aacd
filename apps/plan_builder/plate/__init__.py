"""The form for experiments on the laser plate."""
