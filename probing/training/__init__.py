"""The trainer, with its optimizers, devices and precision."""
