"""The schema and the loader of the config file."""
