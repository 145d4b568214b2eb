"""The counts and the state of every feature, as scrapes, the status page and backtests read them."""
