"""The formula language: text to a parse tree, and the tree to SymPy or LaTeX."""
