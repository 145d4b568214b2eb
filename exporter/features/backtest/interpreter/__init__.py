"""Interprets a subset of PromQL with NumPy, at all evaluation times of a tick range at once."""
