"""The scheduler and the workers in one process, without AWS. The control tables are the queue."""
