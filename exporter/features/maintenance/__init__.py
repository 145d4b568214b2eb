"""Maintenance windows, in which a channel does not page."""
