"""Runs one attempt at a job."""
