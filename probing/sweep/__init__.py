"""Planning the probes of a task."""
