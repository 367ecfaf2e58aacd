"""The form for experiments on equations, with the plan builder and saved plans."""
