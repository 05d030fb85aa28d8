"""A user's own model: any JAX function from parameters to predicted values."""

from dubio.custom import verbs as verbs  # wherever such a model exists, the verbs must know it
