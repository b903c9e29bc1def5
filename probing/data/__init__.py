"""Records, their readers, and the alignment of words to pieces."""
