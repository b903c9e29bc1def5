"""A run: pretraining, target training and evaluation."""
