"""Simulates a fleet of payment channels, and measures the alert rules on it."""
