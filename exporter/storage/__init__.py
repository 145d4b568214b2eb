"""The Redis client, its topologies, the key schema, scripts and the embedded Redis."""
