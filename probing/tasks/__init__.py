"""The kinds of probing task: each turns records into `Targets`, and says how to pool vectors."""
