"""Goodness of fit, tensions, and asymmetric errors."""

import numpy as np
import pytest
from general_reference import Problem, law, random_problem, stat_and_syst
from numpy.testing import assert_allclose
from scipy import linalg, stats

import dubio

PROBLEM = random_problem(2)
# The muon's g − 2 in 2021, as in Cowan, arXiv:2107.02652: 2061 ± 41 against a doubted 1810 ± 43.
# For each ε: the root of the least Q, and the significance from its exact tail.
MUON = {
    0.0: (4.225, 4.225),
    0.1: (4.139, 4.11),
    0.2: (3.850, 3.76),
    0.3: (3.453, 3.29),
    0.4: (3.130, 2.90),
    0.5: (2.906, 2.62),
    0.6: (2.755, 2.42),
}


def muon(epsilon):
    return dubio.independent([2061, 1810], [41, 43], law([0, epsilon]))


@pytest.mark.parametrize(("epsilon", "sigmas"), MUON.items())
def test_the_muons_tension_falls_with_the_doubt_in_the_theory(epsilon, sigmas):
    assert dubio.tension(muon(epsilon), (0, 1), method="wilks").sigmas == pytest.approx(
        sigmas[0], abs=5e-4
    )
    found = dubio.tension(muon(epsilon), (0, 1), errors="quoted", precision=0.03, toys=10**7)
    error = found.p_value_error / (2 * stats.norm.pdf(found.sigmas))
    assert found.converged
    assert error < 0.012
    assert found.sigmas == pytest.approx(sigmas[1], abs=0.005 + 3 * error)


@pytest.mark.slow
def test_a_prediction_with_an_error_is_one_more_measurement():
    measured = Problem(np.array([2061.0]), np.array([[41.0**2]]), np.zeros(1), 0.5)
    scan = {"error": 43, "eoe": law(list(MUON))}  # as long as the rows with the prediction's
    found = dubio.tension(measured.model(), prediction=1810, **scan, method="wilks")
    assert_allclose(found.sigmas, [root for root, _ in MUON.values()], rtol=0, atol=5e-4)
    found = dubio.tension(PROBLEM.model(), prediction=-2, error=0.7, eoe=law(0.3), method="wilks")
    shared = [(np.append(x, 0), linalg.block_diag(m, 1), e) for x, m, e in PROBLEM.shared]
    # The reference needs a known error everywhere, so the prediction gets a negligible one.
    together = PROBLEM._replace(
        values=np.append(PROBLEM.values, -2),
        known=linalg.block_diag(PROBLEM.known, 1e-6),
        own=np.append(PROBLEM.own, 0),
        shared=(*shared, (0.7 * np.eye(7)[6], np.eye(7), 0.3)),
    )
    expected = together.solve().deviance - PROBLEM.solve().deviance
    assert found.statistic == pytest.approx(expected, abs=1e-4)


def test_an_exact_prediction_is_tested_by_the_likelihood_ratio():
    ratio = PROBLEM.solve({0: 0.5}).deviance - PROBLEM.solve().deviance
    for method, expected in ("wilks", ratio), ("bartlett", ratio / PROBLEM.bartlett([0])[0]):
        found = dubio.tension(PROBLEM.model(), prediction=0.5, method=method)
        assert_allclose([found.statistic, found.sigmas**2], expected, rtol=1e-6)
        assert found.p_value == pytest.approx(stats.chi2.sf(expected, 1), rel=1e-5)


def test_groups_keep_the_sources_that_they_share():
    groups = [4, 0], [1, 2, 3, 5]
    apart = PROBLEM._replace(design=np.array([np.isin(range(6), x) for x in groups], float).T)
    found = dubio.tension(PROBLEM.model(), groups, method="wilks")
    expected = PROBLEM.solve().deviance - apart.solve().deviance
    assert_allclose([found.statistic, found.freedom], [expected, 1], atol=1e-7)


def test_toys_give_students_tail_for_one_common_bias():
    source = np.ones(3), np.ones((3, 3)), 0.5
    model = Problem(np.zeros(3), 1e-6 * np.eye(3), np.zeros(3), 0.5, (source,)).model()
    found = dubio.tension(model, prediction=3.0, precision=0.03)
    assert found.converged
    assert found.p_value_error < 0.04 * found.p_value
    assert found.p_value == pytest.approx(2 * stats.t.sf(3, 2), abs=3 * found.p_value_error)


def test_toys_give_fishers_tail_for_one_doubted_scale():
    """With one scale on all the errors, χ² over its freedom follows F, whatever the true scale."""
    values, errors = np.array([0, 3.0, -4, 1]), np.array([1, 2, 1.5, 1])
    model = Problem(values, np.zeros((4, 4)), np.zeros(4), 0.5, ((errors, np.eye(4), 0.3),)).model()
    exact = stats.f.sf(dubio.weighted_mean(values, errors).chi_squared / 3, 3, 0.5 / 0.3**2)
    found = dubio.goodness_of_fit(model, precision=0.03)
    assert found.freedom == 3
    assert found.p_value_error < 0.04 * found.p_value
    assert found.p_value == pytest.approx(exact, abs=3 * found.p_value_error)


@pytest.mark.slow
def test_one_measurement_has_a_fit_but_no_goodness():
    for model in stat_and_syst([2.0], 1, 1, 0.5), PROBLEM.taken([2]).model():
        found = dubio.goodness_of_fit(model, "bartlett")
        assert found.status == dubio.Status.UNDEFINED
        assert np.isnan(found.p_value)
        assert dubio.fit(model).mu == pytest.approx(model.values[0])


@pytest.mark.parametrize(("arguments", "message"), [
    ({}, "give either between"),
    ({"between": (0, 1), "prediction": 1}, "give either between"),
    ({"between": (0, 2)}, "indices from 0 to 1"),
    ({"between": ([0, 1], [1])}, "none in common"),
    ({"prediction": np.nan}, "prediction is nan"),
    ({"prediction": 1, "error": -1}, "error is -1"),
    ({"prediction": 1, "eoe": law(0.3)}, "eoe= to its error"),
    ({"between": (0, 1), "errors": "true"}, "choose from fitted, quoted"),
])  # fmt: skip
def test_a_tension_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(dubio.InputError, match=message):
        dubio.tension(muon(0.3), **arguments)


VALUES = np.array([10.0, 11.5, 9.0, 10.4])
UPPER = np.array([0.8, 1.0, 2.0, 0.5]), np.array([0.9, 0.2, 0.6, 0.0])  # stat, syst
LOWER = np.array([0.4, 1.5, 1.0, 0.5]), np.array([0.3, 0.7, 0.6, 0.4])


def general(stat, syst, epsilon):
    return dubio.with_epsilon(Problem(VALUES, np.diag(stat**2), syst, 0.5).model(), epsilon)


def test_asymmetric_errors_give_the_pdgs_mean_at_epsilon_zero():
    expected = dubio.pdg_average(VALUES, np.hypot(*UPPER), np.hypot(*LOWER)).mean
    model = dubio.at_fitted_errors(*(stat_and_syst(VALUES, *x, 0.0) for x in (UPPER, LOWER)))
    assert dubio.fit(model).mu == pytest.approx(expected, abs=1e-8)
    model = dubio.at_fitted_errors(*(general(*x, 0.0) for x in (UPPER, LOWER)))
    assert dubio.fit(model).mu == pytest.approx(expected, abs=1e-8)


def test_asymmetric_errors_are_those_at_the_models_own_fit():
    simple = dubio.at_fitted_errors(*(stat_and_syst(VALUES, *x, 0.5) for x in (UPPER, LOWER)))
    other = dubio.at_fitted_errors(*(general(*x, 0.5) for x in (UPPER, LOWER)))
    mu, bars = dubio.fit(simple).mu, zip(VALUES, np.hypot(*LOWER), np.hypot(*UPPER), strict=True)
    working = [np.interp(mu, [y - down, y + up], [down, up]) for y, down, up in bars]
    assert_allclose([simple.total_errors[:4], other.total_errors[:4]], [working] * 2)
    assert dubio.fit(other).mu == pytest.approx(mu)
    with pytest.raises(dubio.InputError, match="same values"):
        dubio.at_fitted_errors(simple, stat_and_syst(VALUES + 1, *LOWER, 0.5))


def test_one_sided_shifts_keep_their_correlation():
    def side(shifts):
        source = np.array(shifts), np.ones((2, 2)), 0.5
        return Problem(np.array([0.0, 0.3]), np.eye(2), np.zeros(2), 0.5, (source,)).model()

    shared = dubio.at_fitted_errors(side([1.0, 0.0]), side([0.0, 1.0])).sources[0]
    assert (shared.shifts[:2] > 0.1).all()
    assert (shared.correlation[0, 1], shared.rank.item()) == (1, 1)
