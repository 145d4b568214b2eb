"""Migrates a store from format 1 to format 2. No other package knows format 1."""
