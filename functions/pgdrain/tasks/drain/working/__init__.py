"""Works through one leased range of a policy's run, batch by batch."""
