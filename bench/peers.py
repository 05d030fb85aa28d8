"""The other verbs as one would compute them with NumPy or iminuit. None shares code with dubio."""

import numpy as np
from iminuit import Minuit


def numpy_posteriors(values, errors, epsilon):
    """Return the mean of each row on 1024 even nodes, which is right only for tame data."""
    nodes = np.linspace(values.min(-1) - 9 * errors.max(), values.max(-1) + 9 * errors.max(), 1024)
    tightness, logs = 2 * epsilon**2 / errors**2, np.zeros_like(nodes)
    for y, own in zip(values.T, tightness.T, strict=True):
        logs -= (0.25 / epsilon**2 + 0.5) * np.log1p(own * (y - nodes) ** 2)
    weights = np.exp(logs - logs.max(0))
    return (weights * nodes).sum(0) / weights.sum(0)


def numpy_added_variance(values, errors, alpha=6):
    """Return the mean, with μ integrated in closed form and the added variance on 1024 nodes."""
    added = np.geomspace(1e-4, 1e4, 1024) * values.var()
    weights = 1 / (errors[:, None] ** 2 + added)
    means = values @ weights / weights.sum(0)
    logs = (1 + alpha / len(values)) * np.log(weights) - weights * (values[:, None] - means) ** 2
    logs = (logs.sum(0) - np.log(weights.sum(0))) / 2 + np.log(added)
    return np.average(means, weights=np.exp(logs - logs.max()))


def migrad(values, errors, epsilon, mean, start):
    """Fit the parameters of `mean` to whole errors, from one start."""

    def deviance(parameters):
        squares = 2 * epsilon**2 * ((values - mean(parameters)) / errors) ** 2
        return (0.5 / epsilon**2 + 1) * np.log1p(squares).sum()

    return Minuit(deviance, start).migrad()


def iminuit_interval(values, errors, epsilon):
    """Migrad and Minos, from the median."""
    return migrad(values, errors, epsilon, lambda x: x[0], [np.median(values)]).minos().merrors


def iminuit_contour(values, errors, epsilon, design):
    """Migrad from least squares, and 64 points of Wilks's contour."""
    start = np.linalg.lstsq(design / errors[:, None], values / errors)[0]
    return migrad(values, errors, epsilon, design.dot, start).mncontour(0, 1, size=64)


def iminuit_signal(count, background, error, epsilon):
    """Wilks's interval of a Poisson signal over a background with a doubted error."""

    def deviance(signal, true):
        square = 2 * epsilon**2 * ((true - background) / error) ** 2
        poisson = 2 * (signal + true - count * np.log(signal + true))
        return poisson + (0.5 / epsilon**2 + 1) * np.log1p(square)

    minuit = Minuit(deviance, signal=count - background, true=background)
    minuit.limits = (0, None)
    return minuit.migrad().minos("signal", cl=0.9).merrors["signal"].upper
