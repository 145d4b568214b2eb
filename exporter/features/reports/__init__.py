"""Reports on a range of days from the ledger, per channel and subchannel."""
