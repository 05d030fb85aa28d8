"""Slow answers for known errors and correlated sources, from the biases themselves.

They share no code with dubio, which never forms the biases. The builders at the end pad every
problem to a few shapes, to compile less.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

import dubio

law = dubio.ErrorOnError.from_epsilon
ONE_SIGMA = 0.6826894921370859
SIZE = 6


def independent_deviance(values, stat, syst, epsilon, mu):
    """Return Q(mu), comparing every root of each bias's cubic."""
    residuals = np.asarray(values, float) - np.asarray(mu, float)[..., None]
    d, a, s, freedom = (
        x[..., None] for x in np.broadcast_arrays(residuals, stat, syst, 0.5 / np.square(epsilon))
    )
    companion = np.zeros((*residuals.shape, 3, 3))
    companion[..., 0, :] = np.concatenate(
        [d, -freedom * s**2 - (1 + freedom) * a**2, d * freedom * s**2], -1
    )
    companion[..., 1, 0] = companion[..., 2, 1] = 1
    biases = np.linalg.eigvals(companion).real
    terms = ((d - biases) / a) ** 2 + (1 + freedom) * np.log1p((biases / s) ** 2 / freedom)
    return terms.min(-1).sum(-1)


def least_squares(values, covariance, design=None):
    """Return the estimate, its covariance and χ²."""
    design = np.ones((len(values), 1)) if design is None else design
    inverse = np.linalg.inv(covariance)
    errors = np.linalg.inv(design.T @ inverse @ design)
    mu = errors @ design.T @ inverse @ values
    return mu, errors, (values - design @ mu) @ inverse @ (values - design @ mu)


class Answer(NamedTuple):
    mu: np.ndarray
    deviance: float
    scales: np.ndarray  # each doubted variance over the quoted one


class Problem(NamedTuple):
    values: np.ndarray
    known: np.ndarray
    own: np.ndarray  # doubted errors with a scale each
    own_epsilon: float
    shared: tuple = ()  # (shifts, correlation matrix, ε) for each source with one scale
    design: np.ndarray | None = None

    @property
    def covariances(self):
        """The quoted covariance that each scale multiplies."""
        own = [np.outer(x, x) for x in np.diag(self.own) if x.any()]
        return own + [np.outer(x, x) * matrix for x, matrix, _ in self.shared]

    @property
    def covariance(self):
        return self.known + sum(self.covariances)

    def loadings(self):
        """Return, for each scale, ε and the matrix that turns standard biases into shifts."""
        found = [(x[:, None], self.own_epsilon) for x in np.diag(self.own) if x.any()]
        for shifts, matrix, epsilon in self.shared:
            spectrum, axes = np.linalg.eigh(matrix * np.outer(shifts != 0, shifts != 0))
            kept = spectrum > 1e-9
            found.append((shifts[:, None] * axes[:, kept] * np.sqrt(spectrum[kept]), epsilon))
        return found

    def solve(self, held=None, ranks=None):
        """Minimise over the biases and parameters, but for those `held`, as {index: value}."""
        held, (matrices, epsilons) = held or {}, zip(*self.loadings(), strict=True)
        design = np.ones((len(self.values), 1)) if self.design is None else self.design
        mu, free = np.zeros(design.shape[1]), [i for i in range(design.shape[1]) if i not in held]
        mu[list(held)] = list(held.values())
        whiten = np.linalg.inv(np.linalg.cholesky(self.known))
        target, effects = whiten @ (self.values - design @ mu), whiten @ np.hstack(matrices)
        estimator = np.linalg.pinv(whiten @ design[:, free])
        misfit = np.eye(len(target)) - whiten @ design[:, free] @ estimator
        owner = linalg.block_diag(*(np.ones((1, x.shape[1])) for x in matrices))
        ranks, freedom = owner.sum(1) if ranks is None else ranks, 0.5 / np.square(epsilons)
        left, right = misfit @ effects, misfit @ target

        def deviance(biases):
            rest, squares = right - left @ biases, owner @ biases**2
            slopes = (ranks + freedom) / (freedom + squares) @ owner
            value = rest @ rest + (ranks + freedom) @ np.log1p(squares / freedom)
            return value, 2 * (slopes * biases - rest @ left)

        def descended(biases):
            return optimize.minimize(deviance, biases, jac=True, options={"gtol": 1e-9})

        def start(precisions):
            biases = None
            for _ in range(20):
                biases = np.linalg.solve(left.T @ left + np.diag(precisions @ owner), right @ left)
                precisions = (ranks + freedom) / (freedom + owner @ biases**2)
            return biases

        subsets = itertools.product([1.0, 1e-4], repeat=len(matrices))
        starts = sorted(map(start, map(np.array, subsets)), key=lambda x: deviance(x)[0])
        best = min(map(descended, starts[:2]), key=lambda found: found.fun)
        mu[free] = estimator @ (target - effects @ best.x)
        return Answer(mu, best.fun, (freedom + owner @ best.x**2) / (freedom + ranks))

    def bartlett(self, tested):
        """Return E[q] per tested parameter, and E[least Q], from the Fisher matrix of the biases.

        The formulae are those of gvm-combinations 0.1.0, after arXiv:2407.05322.
        """
        (matrices, epsilons), scales = zip(*self.loadings(), strict=True), self.solve().scales
        design = np.ones((len(self.values), 1)) if self.design is None else self.design
        ranks = [x.shape[1] for x in matrices]

        def expected(columns):
            effects = np.hstack([*matrices, columns])
            prior = np.pad(np.repeat(1 / scales, ranks), (0, columns.shape[1]))
            errors = np.linalg.inv(
                effects.T @ np.linalg.solve(self.known, effects) + np.diag(prior)
            )
            total = len(self.values) - columns.shape[1]
            for end, n, scale, epsilon in zip(
                np.cumsum(ranks), ranks, scales, epsilons, strict=True
            ):
                own = errors[end - n : end, end - n : end] / scale
                reduction = 4 * own.trace() - 2 * (own @ own).trace() + own.trace() ** 2
                total += epsilon**2 * (2 * n + n**2 - reduction)
            return total

        least = expected(design)
        return (expected(np.delete(design, tested, 1)) - least) / len(tested), least

    def without(self, index):
        return self.taken(np.delete(np.arange(len(self.values)), index))

    def taken(self, rows):
        square = np.ix_(rows, rows)
        shared = tuple((x[rows], matrix[square], epsilon) for x, matrix, epsilon in self.shared)
        design = None if self.design is None else self.design[rows]
        return Problem(
            self.values[rows], self.known[square], self.own[rows], self.own_epsilon, shared, design
        )

    def model(self, filler=np.nan):
        """Return dubio's model: always six rows and three doubted sources, the spare ones empty."""
        extra = SIZE - len(self.values)

        def padded(x, axes=1):
            widths = [(0, extra)] * axes + [(0, 0)] * (np.ndim(x) - axes)
            return np.pad(np.asarray(x, float), widths, constant_values=filler)

        empty = np.zeros(len(self.values)), np.eye(len(self.values)), 0.5
        own = dubio.Source(
            "own", padded(self.own), "none", law(self.own_epsilon), per_measurement=True
        )
        shared = [
            dubio.Source(name, padded(shifts), padded(matrix, 2), law(epsilon))
            for name, (shifts, matrix, epsilon) in zip(
                ("first", "second"), (*self.shared, empty, empty), strict=False
            )
        ]
        return dubio.correlated(
            padded(self.values),
            padded(self.known, 2),
            [shared[0], own, shared[1]],
            mask=np.arange(SIZE) < len(self.values),
            design=None if self.design is None else padded(self.design),
        )


def coefficient(size, correlation):
    return np.where(np.eye(size, dtype=bool), 1.0, correlation)


def random_correlation(rng, size, rank):
    factors = rng.normal(size=(size, rank))
    factors /= np.linalg.norm(factors, axis=1, keepdims=True)
    return factors @ factors.T


def random_problem(seed, size=SIZE, parameters=0):
    """Return a problem with an outlier, signed and zero shifts, and a singular matrix."""
    rng = np.random.default_rng(seed)
    stat, own = rng.uniform(0.3, 1.0, (2, size))
    known = np.outer(stat, stat) * coefficient(size, 0.2)
    shifts = rng.normal(size=(2, size))
    shifts[0, 0] = own[1] = own[-1] = 0
    matrices = coefficient(size, rng.choice([0.0, 0.6, 1.0])), random_correlation(rng, size, 2)
    shared = tuple(zip(shifts, matrices, rng.uniform(0.1, 0.6, 2), strict=True))
    design = np.vander(np.linspace(-1, 2, size), parameters, True) if parameters else None
    problem = Problem(np.zeros(size), known, own, rng.uniform(0.1, 0.6), shared, design)
    values = 3 + np.linalg.cholesky(problem.covariance) @ rng.normal(size=size)
    values[rng.integers(size)] += rng.uniform(0, 10)
    return problem._replace(values=values)


def stat_and_syst(values, stat, syst, epsilon, size=9):
    """Return an independent model, with masked rows of NaN up to `size`."""
    extra = size - len(values)
    values, stat, syst = (
        np.pad(np.asarray(x, float), (0, extra), constant_values=np.nan)
        for x in np.broadcast_arrays(values, stat, syst)
    )
    return dubio.independent(
        values, syst, law(epsilon), stat=stat, mask=np.arange(size) < size - extra
    )
