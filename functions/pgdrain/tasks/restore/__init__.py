"""Puts an archive's rows back, as a run whose ranges are its files."""
