"""One page for experiments: live from a server on loopback, or one of them saved as a file."""
