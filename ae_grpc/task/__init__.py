"""A task: the seed's files, their evolve blocks, and the settings of a run."""
