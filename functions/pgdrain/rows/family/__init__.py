"""A policy's family: the rows that refer to its rows, and what becomes of each when one goes."""
