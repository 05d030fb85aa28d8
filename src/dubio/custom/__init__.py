"""A user's own model: any JAX function from parameters to predicted values."""
