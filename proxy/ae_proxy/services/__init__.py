"""The gRPC services: thin adapters from requests to the proxy's parts."""
