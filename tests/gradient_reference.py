"""Models of every kind as functions of one vector, and their derivatives beside differences."""

import jax
import jax.numpy as jnp
import numpy as np

import dubio

# Five values, doubted errors and other errors, and then ε² and λ/k.
POINT = np.array([16, 10.5, 9.5, 9, 12, 1.4, 1, 2, 1.2, 0.7, 1, 0.5, 0.8, 1.1, 0.6, 0.2, 1.2])
EPSILON_SQUARED = 15


def changed(entries):
    point = POINT.copy()
    point[list(entries)] = list(entries.values())
    return point


CASES = {
    "plain": POINT,
    "ε = 0": changed({EPSILON_SQUARED: 0}),
    "ε = 0.01": changed({EPSILON_SQUARED: 1e-4}),
    "masked": changed(dict.fromkeys((4, 9, 14), np.nan)),
    "equal values": changed(dict.fromkeys(range(5), 3)),
    "a zero doubted error": changed({6: 0}),
    "a zero other error": changed({11: 0}),
}


def built(kind, point):
    values, errors, others = point[:15].reshape(3, 5)
    law, mask = dubio.ErrorOnError.tree_unflatten(None, tuple(point[15:])), ~jnp.isnan(values)
    if kind != "correlated":
        stat = others if kind == "stat + syst" else None
        return dubio.independent(values, errors, law, stat=stat, mask=mask)
    own = dubio.Source("own", errors, "none", law, per_measurement=True)
    shared = dubio.Source("shared", others, "full", law)
    return dubio.correlated(values, 0.2 * np.eye(5), [own, shared], mask=mask)


def fits(model):
    best = dubio.fit(model)
    return [
        best.mu,
        best.deviance,
        dubio.likelihood_ratio(model, 11.0),
        dubio.log_likelihood(model, 11.0),
    ]


def ends(model):
    found = dubio.interval(model, method="bartlett")
    return [found.lower, found.upper]


def summaries(model):
    found = dubio.posterior(model)
    return [found.mean, found.std, found.median, found.log_evidence, found.error_inflation[0]]


def toys(model):
    return list(dubio.toy_likelihood_ratios(1, model, 0.0, 3, "dagostini"))


def discrepancies(kind, verb, cases):
    """Return the relative errors of forward, reverse and second derivatives, for each case.

    The verb runs in a scan, as a batch does, since reverse mode rewrites a scan's body.
    """

    def results(point):
        return jax.lax.map(lambda x: jnp.stack(verb(built(kind, x))), point[None])[0]

    @jax.jit
    def derivatives(point, direction):
        def with_gradient(point):
            numbers, pull = jax.vjp(results, point)
            return numbers, pull(jnp.linspace(1, 2, len(numbers)))[0]

        return jax.jvp(with_gradient, (point,), (direction,))

    def along(point, direction, step=1e-5):
        (numbers, gradient), (forward, second) = derivatives(point, direction)
        # One-sided, to second order, since ε² cannot be negative.
        samples = [derivatives(point + n * step * direction, direction)[0] for n in range(3)]
        slopes, bends = (np.dot([-1.5, 2, -0.5], x) / step for x in zip(*samples, strict=True))
        reverse = gradient @ direction, slopes @ np.linspace(1, 2, len(numbers))
        pairs = (forward, slopes), reverse, (second, bends)
        return [
            np.abs(found - wanted).max() / (1 + np.abs(wanted).max()) for found, wanted in pairs
        ]

    by_epsilon = np.eye(len(POINT))[EPSILON_SQUARED]
    by_others = np.random.default_rng(0).uniform(0.3, 1, len(POINT)) * (1 - by_epsilon)
    return {
        name: np.max(
            [along(CASES[name], x) for x in (by_epsilon, by_others * (CASES[name] != 0))], 0
        )
        for name in cases
    }
