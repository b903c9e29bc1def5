"""Edits of a model's vectors, its behaviours, and the passes that score one under the other."""
