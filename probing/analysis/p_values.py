"""A paired test's p. Without NumPy, which takes longer to import than a report does to write."""

RESAMPLES = 1000


def p_value(beyond: int) -> float:
    """Two-sided, where so many resamples are on the far side of zero."""
    return min(1.0, 2 * (beyond + 1) / (RESAMPLES + 1))


def shown_p(p: float) -> str:
    """The least that the resamples can give is only a bound."""
    return f"{'<' if p <= p_value(0) else ''}{p:.3f}"
