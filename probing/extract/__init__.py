"""Running a frozen encoder: once into the store, or live when the disk is too small."""
