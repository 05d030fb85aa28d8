"""Random variates and pseudo-experiments."""
