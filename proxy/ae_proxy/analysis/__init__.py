"""Questions about all of a run's programs: progress, the Pareto front, failures and search."""
