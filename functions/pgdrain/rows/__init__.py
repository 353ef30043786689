"""Which rows a policy takes, the ways to walk them, and what happens to them."""
