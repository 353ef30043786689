"""Counts what a policy should have taken. It only reads."""
