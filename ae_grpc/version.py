"""The version of ae-grpc."""

__version__ = "0.1.0"
