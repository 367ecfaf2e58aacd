#!/usr/bin/env python
"""Django's commands and pinnweb's own, from a checkout."""

from pinnweb.cli import main

if __name__ == "__main__":
    main()
