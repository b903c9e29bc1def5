"""Linear probes, fitted by minimising their convex loss."""

from probing.estimators.linear.problem import Problem, Solution
from probing.estimators.linear.rows import ArraySource, Source
from probing.estimators.linear.solver import solve

__all__ = ["ArraySource", "Problem", "Solution", "Source", "solve"]
