"""HOCON text, and the base of the typed settings."""
