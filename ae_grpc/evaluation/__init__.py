"""One candidate in, one evaluation out."""
