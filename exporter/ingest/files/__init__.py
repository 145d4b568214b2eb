"""Streaming readers for files of events or other records: CSV, JSON Lines or a JSON array."""
