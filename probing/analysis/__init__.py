"""Controls, code length, baselines, layer profiles and intervals, as pure reductions."""
