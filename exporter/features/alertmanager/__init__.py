"""The client for Alertmanager's API, and the test alert."""
