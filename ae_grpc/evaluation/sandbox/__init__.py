"""The processes that run a candidate. Nothing here may import grpc or start a thread.

The worker starts a keeper for each evaluation that runs at once. A keeper imports the evaluator's
libraries once, and then for each candidate forks a child, which confines itself and runs it.
"""
