"""Vectors, labels, and the jobs that join them. It knows no model, config or folder."""
