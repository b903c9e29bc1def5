"""The encoder, and the modules that probes are made of."""
