"""The tick: it creates the runs that are due, recovers lost work, and publishes ranges."""
