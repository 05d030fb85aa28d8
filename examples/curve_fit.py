"""Fit an exponential decay whose fourth point is an outlier, with and without errors on errors."""

import jax.numpy as jnp
import numpy as np

import dubio

TIMES = np.linspace(0, 4, 8)
RATES = np.array([10.1, 6.7, 4.8, 6.9, 2.1, 1.6, 0.9, 0.8])  # from a lifetime of 1.5
ERROR = 0.2


def decay(parameters):
    return parameters["amplitude"] * jnp.exp(-TIMES / parameters["lifetime"])


def model_for(epsilon: float) -> dubio.CustomModel:
    data = dubio.independent(RATES, ERROR, dubio.ErrorOnError.from_epsilon(epsilon))
    return dubio.custom_model(decay, {"amplitude": 5.0, "lifetime": 1.0}, data)


def main() -> None:
    print(f"least squares: lifetime {dubio.fit(model_for(0.0)).mu['lifetime']:.2f}")
    found = dubio.interval(model_for(0.3), parameters="lifetime", precision=0.05)
    print(f"with ε = 0.3:  lifetime {found.mu:.2f} in [{found.lower:.2f}, {found.upper:.2f}]")


if __name__ == "__main__":
    main()
