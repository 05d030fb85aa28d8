"""Tune three selections with optax, through toys, the fit and the posterior.

Each channel keeps a fraction of its signal. Keeping more lowers its statistical error, and lets in
background, whose error is itself uncertain. The aim is the least expected posterior width about the
best fit. That fit jumps between modes, which the default gradient of `expectation` allows for.
"""

import jax
import jax.numpy as jnp
import optax

import dubio

STAT = (1.0, 1.2, 1.5)  # with all of the signal kept
SYST = (4.0, 2.5, 1.5)
BACKGROUND_EPSILON = 0.6


def combination(logits):
    kept = jax.nn.sigmoid(logits)
    stat, syst = jnp.array(STAT) / jnp.sqrt(kept), jnp.array(SYST) * kept**2
    errors = jnp.hypot(stat, syst)
    eoe = dubio.ErrorOnError.from_epsilon(BACKGROUND_EPSILON * (syst / errors) ** 2)
    return dubio.independent(jnp.zeros(3), errors, eoe)


def width_about_the_fit(toys):
    posterior = dubio.posterior(toys)
    return jnp.hypot(posterior.std, posterior.mean - dubio.fit(toys).mu)


def expected_width(logits, key):
    return dubio.expectation(key, width_about_the_fit, combination(logits), 0.0, 256).mean


def tune(steps=40):
    """Return the fractions to keep, and the expected width at each step."""
    optimizer = optax.adam(optax.cosine_decay_schedule(0.3, steps))

    @jax.jit
    def step(logits, state, key):
        width, gradient = jax.value_and_grad(expected_width)(logits, key)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(logits, updates), state, width

    logits = jnp.full(3, 2.0, float)
    state, widths = optimizer.init(logits), []
    for key in jax.random.split(jax.random.key(0), steps):
        logits, state, width = step(logits, state, key)
        widths.append(float(width))
    return jax.nn.sigmoid(logits), widths


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    kept, widths = tune()
    print("keep", ", ".join(f"{x:.0%}" for x in kept), "of the signal")
    print(f"the expected width falls from {widths[0]:.2f} to {widths[-1]:.2f}")
