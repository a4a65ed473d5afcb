"""One page for an experiment: live from a server on loopback, or saved as a file."""
