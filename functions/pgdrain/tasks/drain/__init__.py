"""A policy's run, which takes the rows that have expired."""
