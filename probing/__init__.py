"""Probe what a language model's layers encode."""
