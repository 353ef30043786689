"""Erases or exports one person, from the tables and the archives. docs/erasure.md tells how.

tree/       what a subject reaches: its steps, read from the config and the catalog
requests/   who has asked, whether their key still means them, and the ledger
search/     finds a step's rows in tables and in archives, and changes them
erasure.py  one run, which repeats that search until it finds nothing
looking.py  the same search, for a dry run or an export
"""
