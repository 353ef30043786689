"""Who has asked to be erased, and what has become of each request."""
