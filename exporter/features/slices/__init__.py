"""Counts by dimension value, and amounts: in the live windows and in a ledger. See docs/design/slices.md."""
