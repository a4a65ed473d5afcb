"""Questions about all of an experiment's programs: progress, the Pareto front, failures, search.

All of it runs on the event loop in steps of a few milliseconds. A thread would hold up other calls
for longer, since each of their statements would have to win the GIL back from it.
"""
