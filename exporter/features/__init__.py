"""One package for each optional feature."""
