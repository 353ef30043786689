"""What all kinds of run share: the tick, the states of a run, the worker, batches and gates."""
