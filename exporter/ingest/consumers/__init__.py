"""The queues that a sidecar reads."""
