"""A probe with a threshold, on new texts and on a model as it generates."""
