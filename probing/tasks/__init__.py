"""The Task protocol and its kinds."""
