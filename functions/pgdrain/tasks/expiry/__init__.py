"""Removes the archives whose `archive_keep` has passed, as a run whose ranges are their folders."""
