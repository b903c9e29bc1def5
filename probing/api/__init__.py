"""The Python API. It neither prints nor exits: it logs to `probing`, and raises."""
