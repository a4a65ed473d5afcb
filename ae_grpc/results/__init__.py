"""Reading what an experiment found."""
