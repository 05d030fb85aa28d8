import numpy as np
import pytest
from reference import model
from scipy import stats

import dubio
from dubio.inference.tail import TailSums, tail_from, tail_probability
from dubio.study.config import Study
from dubio.study.run import run_study

FIVE_SIGMA = 2 * stats.norm.sf(5)


def exact_ratio(p_value, epsilon):
    """One measurement's pull follows Student's t, in either ensemble."""
    freedom = 0.5 / epsilon**2
    return (freedom + 1) * np.log1p(stats.t.isf(p_value / 2, freedom) ** 2 / freedom)


@pytest.mark.parametrize("epsilon", [0.1, 0.5, 2.0])
def test_five_sigma_for_one_measurement_is_exact_within_an_honest_error(epsilon):
    truth, q = model([0.0], [2.0], epsilon), exact_ratio(FIVE_SIGMA, epsilon)
    found = [tail_probability(key, truth, q, 50_000) for key in range(30)]
    assert all(x.converged and x.p_value_error < 0.05 * x.p_value for x in found)
    pulls = np.array([(x.p_value - FIVE_SIGMA) / x.p_value_error for x in found])
    assert abs(pulls.mean()) < 3 / 30**0.5
    assert pulls.std() == pytest.approx(1, abs=0.35)
    assert found[0].sigmas == pytest.approx(5, abs=0.03)


@pytest.mark.parametrize("ensemble", ["cowan", "dagostini"])
def test_weighted_toys_agree_with_plain_ones(ensemble):
    law = dubio.ErrorOnError(1.3, 0.6)
    truth = dubio.independent(np.zeros(4), [1, 9, 2, 3], law, mask=[True, False, True, True])
    ratios = dubio.toy_likelihood_ratios(2, truth, 0.0, 2_000_000, ensemble)
    p_values = np.array([1, 0.3, 1e-2, 2e-4])
    found = tail_probability(1, truth, np.quantile(ratios, 1 - p_values), 400_000, ensemble)
    errors = np.hypot(found.p_value_error, np.sqrt(p_values / len(ratios)))
    assert (np.abs(found.p_value - p_values) < 3 * errors).all()
    assert (found.p_value_error < 0.04 * p_values).all()


def test_a_shared_source_alone_gives_students_t():
    """Its scale multiplies the whole covariance, so the pull of the mean is Gaussian over √ω."""
    source = dubio.Source("all", [1.0, 2.0], 0.5, dubio.ErrorOnError.from_epsilon(0.5))
    truth = dubio.correlated([0.0, 0.0], None, [source])
    # q = (2k + 2) ln(1 + t²/(2k + 1)), where t also has the residual's degree of freedom.
    q = 4 * np.log1p(stats.t.isf(FIVE_SIGMA / 2, 3) ** 2 / 3)
    found = tail_probability(1, truth, q, 400_000, "dagostini")
    assert found.converged
    assert found.p_value == pytest.approx(FIVE_SIGMA, abs=3 * found.p_value_error)


def test_too_few_toys_too_deep_a_tail_and_bad_input_give_no_plain_number():
    truth = model([0.0], [2.0], 0.5)
    found = tail_probability(1, truth, [exact_ratio(1e-13, 0.5), 1e4], 50_000)
    status = dubio.Status
    assert found.status.tolist() == [status.UNRESOLVED, status.IMPRECISE]
    assert np.isnan(found.p_value).all()
    assert tail_probability(1, truth, 40.0, 1000).status == status.IMPRECISE
    batch = tail_probability(1, model([0.0], [2.0], [[0.5], [-1]]), 9.0, 50_000)
    assert batch.status.tolist() == [status.CONVERGED, status.INVALID_INPUT]
    with pytest.raises(dubio.InputError, match="q is -1"):
        tail_probability(1, truth, -1.0)


def test_failed_toys_widen_the_error():
    clean, failing = (tail_from(TailSums(1e6, x, x, 1e4, 1e4)) for x in (0.0, 2000.0))
    assert failing.p_value_error - clean.p_value_error == pytest.approx(2e-3)
    assert (clean.status, failing.status) == (dubio.Status.CONVERGED, dubio.Status.IMPRECISE)


def test_a_study_has_the_same_tail_as_the_verb_and_can_sample_plainly():
    settings = {"errors": [2.0], "tail": 11.8, "toys": 50_000, "seed": 3}
    (weighted,) = run_study(Study(**settings)).tails
    (plain,) = run_study(Study(**settings, sampling="plain")).tails
    truth = model([0.0], [2.0], 0.5)
    verb = tail_probability(3, truth, settings["tail"], 50_000)
    assert weighted["p_value"] == pytest.approx(verb.p_value, rel=1e-12)
    ratios = dubio.toy_likelihood_ratios(3, truth, 0.0, 50_000)
    assert plain["p_value"] == np.mean(ratios >= settings["tail"])
