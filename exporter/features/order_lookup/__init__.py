"""Queries the order service for the results of orders whose events conflict."""
