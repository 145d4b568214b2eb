"""The status pages and `payrate status`."""
