"""Results on their way upstream."""
