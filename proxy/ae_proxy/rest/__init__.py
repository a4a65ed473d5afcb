"""The HTTP/JSON form of the API, derived from the protos."""
