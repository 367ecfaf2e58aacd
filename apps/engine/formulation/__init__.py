"""The recipes `paper` and `accurate`, and the lowering of their loss terms for the kernel."""
