"""A task's confined evaluator, served over gRPC to a worker in any language."""
