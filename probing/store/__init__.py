"""A frozen encoder's activations on disk."""
