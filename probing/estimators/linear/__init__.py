"""Linear probes, fitted by minimising their convex loss."""

from probing.estimators.linear.problem import Problem, Solution
from probing.estimators.linear.rows import FeatureSource, Source
from probing.estimators.linear.solver import solve

__all__ = ["FeatureSource", "Problem", "Solution", "Source", "solve"]
