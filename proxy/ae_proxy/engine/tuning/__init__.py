"""The built-in generator. It changes constants and small expressions, and uses no model."""
