"""Background jobs: their schedule, their leases and their failures."""
