"""Computes success ratio baselines and expected volumes from the ledger."""
