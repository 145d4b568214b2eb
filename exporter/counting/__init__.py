"""Orders in Redis: the windows, the ledger, coverage, snapshots and retention."""
