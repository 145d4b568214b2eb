"""Compares the ledger with a reference file, and repairs it."""
