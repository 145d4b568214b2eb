"""Monitors of other events than payments: slow requests, top keys and volume spikes."""
