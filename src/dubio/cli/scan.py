"""The command `dubio scan`. JAX is imported inside it, so that help is instant."""


def scan() -> None:
    """Scan the posterior over the gamma law's shape and rate."""
