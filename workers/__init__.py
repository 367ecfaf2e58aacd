"""Execution of experiments: claims, dispatch, leases and recovery."""
