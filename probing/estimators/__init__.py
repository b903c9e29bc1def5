"""Ways to fit a value to vectors and labels. They know tensors only."""
