"""Holds: the rows that have an exempt value, all that belongs to them, and how they are spared."""
