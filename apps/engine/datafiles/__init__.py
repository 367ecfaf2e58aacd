"""Readers that parse users' data files into tables of named columns."""
