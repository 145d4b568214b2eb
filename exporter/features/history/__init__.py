"""Reads files of past events or counts, for `learn`, `reconcile` and `backtest --history`."""
