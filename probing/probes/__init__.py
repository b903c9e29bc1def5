"""Probes as modules: their heads, the two ways to fit them, and their files."""
