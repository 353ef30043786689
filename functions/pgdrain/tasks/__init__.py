"""One folder for each kind of run. Each has a `Task`, which is all that the engine knows of it."""
