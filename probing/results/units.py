"""The units of the metrics that have one."""

_UNITS = {"margin": "nats", "log_odds": "nats", "loss_bits": "bits"}


def unit_of(metric: str) -> str:
    """Empty for a pure number, such as a share or a correlation."""
    return _UNITS.get(metric, "")
