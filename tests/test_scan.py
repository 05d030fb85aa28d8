import dataclasses
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from line_reference import ERRORS, VALUES, Integrated, assert_agrees, highest, student

import dubio

SHAPES, RATES = np.array([0.1, 1.3, 20.0]), np.array([0.02, 0.6, 4.0, 30.0])


@pytest.fixture(scope="module")
def scanned():
    return dubio.scan(VALUES, ERRORS, SHAPES, RATES)


@pytest.mark.parametrize("point", [(0, 0), (0, 3), (1, 1), (2, 0), (2, 2)])
def test_a_point_matches_scipy(scanned, point):
    def density(mu):
        return student(mu, SHAPES[point[0]], RATES[point[1]])

    peak = highest(lambda mu: np.log(density(mu)), np.linspace(0, 20, 201))
    expected = (
        Integrated(lambda mu: density(mu) / np.exp(peak[1])).moments() + np.eye(3)[2] * peak[1]
    )
    found = [
        getattr(scanned, x)[point] for x in ("mean", "std", "log_evidence", "mu", "log_likelihood")
    ]
    np.testing.assert_allclose(found, [*expected, *peak], atol=1e-6 * found[1], rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_hard_data_agree_with_the_posterior_over_a_wide_grid(seed):
    rng = np.random.default_rng(seed)
    values, errors = 30 * rng.standard_cauchy(4), 10 ** rng.uniform(-3, 2, 4)
    shapes, rates = np.geomspace(0.02, 1e4, 41), np.geomspace(1e-3, 1e4, 9)
    found = dubio.scan(values, errors, shapes, rates)
    laws = dubio.ErrorOnError(shapes[:, None, None], rates[:, None])
    expected = dubio.posterior(dubio.independent(values, errors, laws))
    assert found.converged.all()
    assert np.abs((found.mean - expected.mean) / expected.std).max() < 1e-6
    np.testing.assert_allclose(found.std, expected.std, rtol=1e-6)
    np.testing.assert_allclose(found.log_evidence, expected.log_evidence, atol=1e-6, rtol=1e-12)


def test_one_measurement_is_students_t_with_only_its_own_moments():
    found = dubio.scan(VALUES, ERRORS, [0.5, 1.0, 1.3], RATES, mask=[True, False, False, False])
    assert np.isnan(found.mean[0]).all()
    assert np.isinf(found.std[:2]).all()
    np.testing.assert_allclose(found.mean[1:], 17, atol=1e-8)
    np.testing.assert_allclose(found.std[2], 1.5 * np.sqrt(RATES / 0.3), rtol=1e-8)
    np.testing.assert_allclose(found.log_evidence, 0, atol=1e-8)


def test_a_batch_keeps_a_bad_row_to_itself(scanned):
    found = dubio.scan([VALUES, VALUES * np.nan], ERRORS, SHAPES, RATES)
    np.testing.assert_allclose(found.std[0], scanned.std, rtol=1e-12)
    assert (found.status[1] == dubio.Status.INVALID_INPUT).all()
    assert np.isnan(found.log_evidence[1]).all()


def test_both_readings_of_equation_32(scanned):
    shapes, rates = np.broadcast_arrays(SHAPES[:, None], RATES[None])
    weights = np.arange(12.0).reshape(3, 4) / 66
    joint = Integrated(lambda mu: (weights * student(mu, shapes, rates)).sum())
    assert_agrees(scanned.hierarchical(weights), joint, 1e-6)
    weights = weights / np.exp(scanned.log_evidence)
    plain = Integrated(lambda mu: (weights * student(mu, shapes, rates)).sum())
    found = scanned.averaged(np.arange(12).reshape(3, 4))
    assert np.isnan(found.log_evidence)
    assert_agrees(dataclasses.replace(found, log_evidence=0.0), plain, 1e-6)


def test_a_density_over_the_grid_is_integrated(scanned):
    def integral(x):
        return np.trapezoid(np.trapezoid(x / (SHAPES[:, None] + RATES), RATES), SHAPES)

    expected = integral(scanned.mean) / integral(1)
    assert scanned.averaged(lambda k, rate: 1 / (k + rate)).mean == pytest.approx(expected)


@pytest.mark.parametrize("prior", [dubio.prior(lower=18.0), dubio.normal_prior(9, 2)])
@pytest.mark.slow
def test_a_prior_moves_all_but_the_fit(scanned, prior):
    found = dubio.scan(VALUES, ERRORS, SHAPES, RATES, prior=prior)

    def density(mu):
        return student(mu, 1.3, 4.0) * (
            1 if prior.log_density is None else np.exp(-((mu - 9) ** 2) / 8) / np.sqrt(8 * np.pi)
        )

    expected = Integrated(density, float(prior.lower)).moments()
    assert (found.mean[1, 2], found.std[1, 2], found.log_evidence[1, 2]) == pytest.approx(expected)
    np.testing.assert_allclose(found.log_likelihood, scanned.log_likelihood)


def test_derivatives_match_finite_differences(x64):
    def total(x):
        found = dubio.scan(x[:4], x[4:8], x[8:11], x[11:])
        return (found.mean + found.std + found.log_evidence + found.mu + found.log_likelihood).sum()

    at = np.concatenate([VALUES, ERRORS, SHAPES, RATES])
    expected = [(total(at + x) - total(at - x)) / (2 * x.max()) for x in np.diag(1e-5 * at)]
    np.testing.assert_allclose(jax.jit(jax.grad(total))(at), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("axes", "message"),
    [(([1, 0], [1]), r"shapes\[1\]"), (([1], []), "rates"), (([1] * 5000,) * 2, "limit")],
)
def test_a_bad_grid_is_refused(axes, message):
    with pytest.raises(dubio.InputError, match=message):
        dubio.scan(VALUES, ERRORS, *axes)


@pytest.mark.slow
def test_the_command_prints_and_draws_the_scan(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "dubio", "scan", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    grid = "example:kaon-mass", "--shapes", "1.3,1", "--rates", "0.6:6:3"
    report = json.loads(run(*grid, "--json", "--plot", "maps.png").stdout)
    assert (report["mean"][1][0], report["std"][1][0]) == pytest.approx(
        (493.66784, 0.01609), abs=1e-5
    )
    assert report["results"]["averaged"]["mean"] == pytest.approx(np.mean(report["mean"]), abs=1e-9)
    assert (tmp_path / "maps.png").read_bytes().startswith(b"\x89PNG")
    assert "493.668 ± 0.016" in run(*grid).stdout
    assert "needs independent measurements" in run("example:top-mass").stderr
    assert "LOW:HIGH:COUNT" in run(grid[0], "--rates", "1:2").stderr


def test_a_scan_over_epsilon_compiles_once(caplog):
    model = dubio.independent(VALUES, ERRORS, dubio.ErrorOnError(1, 1))

    def run(count):
        epsilons = np.linspace(0.1, count / 10, count)
        dubio.scan(VALUES + count, ERRORS, SHAPES + 0.01 * count, 0.25 / epsilons[:4] ** 2)
        for epsilon in (epsilons, *epsilons):
            dubio.posterior(dubio.with_epsilon(model, epsilon))

    run(5)
    with jax.log_compiles():
        run(9)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text
