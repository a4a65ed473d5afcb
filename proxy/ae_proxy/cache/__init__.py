"""What the proxy knows of upstream's experiments and programs."""
