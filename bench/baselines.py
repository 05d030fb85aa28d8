"""q(0) for Cowan's toys as one would compute it without dubio. None shares code with it."""

import functools

import jax
import jax.numpy as jnp
import numba
import numpy as np

compiled = functools.partial(numba.njit, fastmath=True, error_model="numpy", cache=True)


@compiled
def inverse_likelihood(y, tightness, mu):
    """Return 1/L to the power 1/(k + ½): a product, so that ranking needs no logarithm."""
    result = 1.0
    for i in range(y.size):
        result *= 1.0 + tightness[i] * (y[i] - mu) * (y[i] - mu)
    return result


@compiled
def climb(y, tightness, mu):
    """Return the maximum above mu, by Newton's method with the curvature kept safely positive."""
    for _ in range(200):
        gradient, hessian, weights = 0.0, 0.0, 0.0
        for i in range(y.size):
            distance = y[i] - mu
            factor = 1.0 / (1.0 + tightness[i] * distance * distance)
            own = tightness[i] * factor
            weights += own
            gradient += own * distance
            hessian += own * (2.0 * factor - 1.0)
        move = gradient / max(hessian, 0.55 * weights)
        mu += move
        if weights * move * move < 1e-14:
            return mu
    return mu


@compiled(parallel=True)
def numba_ratios(errors, epsilon, count):
    """A parallel loop that climbs from every measurement of every toy."""
    shape, parts = 0.25 / epsilon**2, 64
    ratios = np.empty(count)
    for part in numba.prange(parts):
        y, tightness = np.empty_like(errors), np.empty_like(errors)
        for toy in range(count * part // parts, count * (part + 1) // parts):
            for i in range(errors.size):
                y[i] = errors[i] * np.random.standard_normal()
                tightness[i] = 0.5 / (errors[i] * errors[i] * np.random.standard_gamma(shape))
            least = 1e300
            for i in range(y.size):
                least = min(least, inverse_likelihood(y, tightness, climb(y, tightness, y[i])))
            ratios[toy] = (2 * shape + 1) * np.log(inverse_likelihood(y, tightness, 0.0) / least)
    return ratios


def iminuit_ratios(errors, epsilon, count):
    """One Migrad fit a toy, from the weighted mean, so it may stop at a local maximum."""
    from iminuit import Minuit

    shape, rng = 0.25 / epsilon**2, np.random.default_rng(0)

    def one():
        y, tightness = rng.normal(0, errors), 0.5 / (errors**2 * rng.gamma(shape, size=errors.size))

        def deviance(mu):
            return (2 * shape + 1) * np.log1p(tightness * (y - mu) ** 2).sum()

        minuit = Minuit(deviance, mu=np.average(y, weights=tightness))
        minuit.strategy, minuit.print_level = 0, -1
        return deviance(0.0) - minuit.migrad().fval

    return np.array([one() for _ in range(count)])


@functools.partial(jax.jit, static_argnums=2)
def vmap_ratios(errors, epsilon, count):
    """`jax.random.gamma`, and twenty reweighting steps from every measurement, under `vmap`."""
    shape = 0.25 / epsilon**2

    def one(key):
        first, second = jax.random.split(key)
        y = errors * jax.random.normal(first, errors.shape)
        tightness = 0.5 / (errors**2 * jax.random.gamma(second, shape, errors.shape))

        def deviance(mu):
            return (2 * shape + 1) * jnp.log1p(tightness * (y - mu) ** 2).sum()

        def reweight(_, mu):
            return jnp.average(y, weights=tightness / (1 + tightness * (y - mu) ** 2))

        ends = jax.vmap(lambda start: deviance(jax.lax.fori_loop(0, 20, reweight, start)))(y)
        return deviance(0.0) - ends.min()

    return jax.vmap(one)(jax.random.split(jax.random.key(0), count))


@compiled
def best_bias(residual, known, variance, doubt):
    """Return the best bias among the real roots of its cubic."""
    nu = 1.0 / doubt
    linear = nu * variance + (nu + 1.0) * known
    p = linear - residual * residual / 3.0
    q = residual * (linear / 3.0 - nu * variance - 2.0 * residual * residual / 27.0)
    discriminant = 0.25 * q * q + p * p * p / 27.0
    if discriminant >= 0.0:
        root = np.cbrt(-0.5 * q - np.copysign(np.sqrt(discriminant), q))
        return residual / 3.0 + root - p / (3.0 * root)
    radius = 2.0 * np.sqrt(-p / 3.0)
    angle = np.arccos(min(max(3.0 * q / (p * radius), -1.0), 1.0)) / 3.0
    high = residual / 3.0 + radius * np.cos(angle)
    low = residual / 3.0 + radius * np.cos(angle + 2.0 * np.pi / 3.0)
    at_high, at_low = (
        term(residual, high, known, variance, nu),
        term(residual, low, known, variance, nu),
    )
    return high if at_high < at_low else low


@compiled
def term(residual, bias, known, variance, nu):
    return (residual - bias) ** 2 / known + (nu + 1.0) * np.log1p(bias * bias / (nu * variance))


@compiled
def profile(y, known, variances, doubt, mu):
    total = 0.0
    for i in range(y.size):
        bias = best_bias(y[i] - mu, known[i], variances[i], doubt)
        total += term(y[i] - mu, bias, known[i], variances[i], 1.0 / doubt)
    return total


@compiled
def climb_with_known(y, known, variances, doubt, mu):
    for _ in range(200):
        gradient, hessian, weights = 0.0, 0.0, 0.0
        for i in range(y.size):
            bias = best_bias(y[i] - mu, known[i], variances[i], doubt)
            spread = variances[i] + doubt * bias * bias
            own = (1.0 + doubt) / spread
            bend = own * (1.0 - 2.0 * doubt * bias * bias / spread)
            gradient += own * bias
            weights += own / (1.0 + known[i] * own)
            hessian += bend / (1.0 + known[i] * bend)
        move = gradient / max(hessian, 0.55 * weights)
        mu += move
        if weights * move * move < 1e-14:
            return mu
    return mu


@compiled(parallel=True)
def numba_known_ratios(stat, syst, epsilon, count):
    """The same loop for known and doubted errors, with the cubic solved in closed form."""
    shape, doubt, known, parts = 0.25 / epsilon**2, 2 * epsilon**2, stat**2, 64
    ratios = np.empty(count)
    for part in numba.prange(parts):
        y, variances = np.empty_like(syst), np.empty_like(syst)
        for toy in range(count * part // parts, count * (part + 1) // parts):
            for i in range(syst.size):
                y[i] = np.sqrt(known[i] + syst[i] ** 2) * np.random.standard_normal()
                variances[i] = syst[i] ** 2 * np.random.standard_gamma(shape) / shape
            least = 1e300
            for i in range(y.size):
                best = climb_with_known(y, known, variances, doubt, y[i])
                least = min(least, profile(y, known, variances, doubt, best))
            ratios[toy] = profile(y, known, variances, doubt, 0.0) - least
    return ratios


@compiled(parallel=True)
def numba_fits(values, errors, epsilon, mask):
    """Fit each row, from every measurement. All four arrays have the shape (rows, N)."""
    best = np.empty(len(values))
    for row in numba.prange(len(values)):
        y, square = values[row][mask[row]], epsilon[row, 0] ** 2
        tightness, least = 2 * square / errors[row][mask[row]] ** 2, 1e300
        for start in y:
            mu = climb(y, tightness, start)
            height = np.log1p(tightness * (y - mu) ** 2).sum()
            if height < least:
                best[row], least = mu, height
    return best


@compiled(parallel=True)
def numba_known_fits(values, stat, syst, epsilon):
    """Do as `numba_fits` for known and doubted errors, with one ε and no mask."""
    best, doubt = np.empty(len(values)), 2 * epsilon**2
    for row in numba.prange(len(values)):
        y, known, variances, least = values[row], stat[row] ** 2, syst[row] ** 2, 1e300
        for start in y:
            mu = climb_with_known(y, known, variances, doubt, start)
            height = profile(y, known, variances, doubt, mu)
            if height < least:
                best[row], least = mu, height
    return best


@compiled
def factorise(known, doubted, variances, factor):
    """Write the Cholesky factor of the covariance."""
    for i in range(len(known)):
        for j in range(i + 1):
            entry = known[i, j]
            for s in range(variances.size):
                entry += variances[s] * doubted[i, j, s]
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            factor[i, j] = np.sqrt(entry) if i == j else entry / factor[j, j]


@compiled
def solve(factor, x):
    """Overwrite x with V⁻¹x."""
    for i in range(x.size):
        for k in range(i):
            x[i] -= factor[i, k] * x[k]
        x[i] /= factor[i, i]
    for i in range(x.size - 1, -1, -1):
        x[i] /= factor[i, i]
        for k in range(i):
            x[k] -= factor[i, k] * x[i]


@compiled
def descend(y, known, doubted, quoted, doubt, rank, scales, is_free, factor):
    """Return the least deviance below these scales, by the update that always descends."""
    last, alpha, unit, shares = 1e300, np.empty_like(y), np.empty_like(y), np.empty_like(scales)
    for _ in range(500):
        variances = scales * quoted
        factorise(known, doubted, variances, factor)
        alpha[:], shares[:] = y, 0.0
        solve(factor, alpha)
        if is_free:
            unit[:] = 1.0
            solve(factor, unit)
            alpha -= unit * (alpha.sum() / unit.sum())
        deviance = 0.0
        for i in range(y.size):
            for j in range(i + 1):
                pair = alpha[i] * alpha[j] * (1.0 if i == j else 2.0)
                deviance += pair * known[i, j]
                for s in range(scales.size):
                    shares[s] += pair * doubted[i, j, s]
        for s in range(scales.size):
            grown = 1.0 + doubt[s] * scales[s] * variances[s] * shares[s]
            deviance += (rank[s] + 1.0 / doubt[s]) * np.log(grown)
            scales[s] = grown / (1.0 + doubt[s] * rank[s])
        if last - deviance < 1e-6:
            break
        last = deviance
    return deviance


@compiled(parallel=True)
def numba_correlated_ratios(known, doubted, doubt, rank, inflated, count):
    """Shared sources (N, N, S), from the quoted errors and with the first `inflated` in turn."""
    ratios, parts, sources = np.empty(count), 64, len(doubt)
    truth = np.zeros_like(known)
    factorise(known, doubted, np.ones(sources), truth)
    for part in numba.prange(parts):
        factor, quoted = np.zeros_like(known), np.empty(sources)
        for toy in range(count * part // parts, count * (part + 1) // parts):
            y = (truth * np.random.standard_normal(len(known))).sum(1)
            for s in range(sources):
                quoted[s] = np.random.standard_gamma(0.5 / doubt[s]) * 2 * doubt[s]
            least = np.full(2, 1e300)
            for start in range(2 * inflated + 2):
                side, scales = start % 2, np.ones(sources)
                if start > 1:
                    scales[start // 2 - 1] = 100.0
                found = descend(y, known, doubted, quoted, doubt, rank, scales, side == 1, factor)
                least[side] = min(least[side], found)
            ratios[toy] = least[0] - least[1]
    return ratios
