"""The check values come from a separate implementation, with two Metropolis samplers."""

import dataclasses
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from solar_reference import Reference, random_walk, terms

import dubio
from dubio import solar
from dubio.cli.run_solar import analyse
from dubio.report.solar_plots import bands_figure, sensitivity_figure
from dubio.solar import physics, series
from dubio.solar.summary import summary_of

POINT = (0.1, -0.05, 0.04, 0.03, -0.02, 0.02, 0.01, -0.01, 0.4, 0.05, -0.05, 0.02)
ENERGIES = [0.3, 0.86, 3.0, 8.0, 13.0]
LEVELS = [0.5, 0.15865, 0.84135]
EXPECTED = {  # p at the ENERGIES, and then the 8B flux
    "sterile": [
        [0.792, 0.170, 0.349, 0.529, 0.515, 0.885],
        [0.656, 0.072, 0.239, 0.440, 0.411, 0.721],
        [0.906, 0.306, 0.518, 0.654, 0.651, 1.056],
    ],
    "active": [
        [0.732, 0.324, 0.388, 0.394, 0.403, 0.958],
        [0.575, 0.161, 0.235, 0.307, 0.299, 0.801],
        [0.870, 0.520, 0.614, 0.512, 0.536, 1.117],
    ],
    "prior": [[0.5] * 5, [0.21, 0.22, 0.26, 0.24, 0.24], [0.79, 0.78, 0.74, 0.76, 0.76]],
}


@pytest.fixture(scope="module")
def inputs():
    return solar.read_inputs()


@pytest.fixture(scope="module")
def samples(inputs):
    found = {
        x: solar.sample(0, inputs, conversion=x, energies=ENERGIES) for x in ("sterile", "active")
    }
    return found | {"prior": solar.sample_prior(0, energies=ENERGIES)}


def test_the_rates_without_loss_are_those_of_the_solar_model(inputs):
    rates = solar.predict(inputs)
    np.testing.assert_allclose(rates, [7.754, 130.27, 130.27] + [1] * 16, rtol=1e-4)
    chlorine, gallium = solar.predict(inputs, fluxes=np.eye(8))[:, :2].T
    np.testing.assert_allclose(
        chlorine, [0, 0.227, 0.009, 1.175, 5.872, 0.103, 0.364, 0.004], atol=1e-3
    )
    expected = [70.79, 2.867, 0.015, 34.45, 12.38, 3.652, 6.049, 0.072]
    np.testing.assert_allclose(gallium, expected, rtol=5e-4, atol=5e-4)
    shares = [x.total for x in solar.sensitivity(inputs)["gallium"].values()]
    np.testing.assert_allclose(shares, gallium / rates[1])


@pytest.mark.parametrize(
    ("conversion", "point", "expected"),
    [
        ("sterile", POINT, [3.305, 62.84, 0.4263, 0.3934, 0.3298]),
        ("active", POINT, [3.305, 62.84, 0.5127, 0.4807, 0.4244]),
        ("active", np.zeros(12), [0, 0, 0.1504, 0.1439, 0.1412]),
    ],
)
def test_the_rates_at_a_point(inputs, conversion, point, expected):
    found = solar.predict(inputs, point, conversion=conversion)
    np.testing.assert_allclose(found[[0, 1, 3, 10, 18]], expected, rtol=4e-4)


def test_the_series_at_a_point_and_under_a_trace(inputs, x64):
    expected = [0.4644, 0.5479, 0.4188, 0.4499, 0.3147]
    np.testing.assert_allclose(solar.survival(ENERGIES, POINT), expected, atol=5e-5)
    slopes = jax.jacobian(lambda a: solar.survival(ENERGIES, a))(np.array(POINT))
    np.testing.assert_allclose(slopes, terms(ENERGIES), atol=1e-14)
    traced = jax.jit(lambda a: solar.predict(inputs, a))(np.array([POINT] * 2))
    np.testing.assert_allclose(traced[1], solar.predict(inputs, POINT))


def test_smeared_scattering_matches_direct_integration(inputs):
    def integrand(kinetic, energy=11.0, mass=0.511, left=0.7317, right=0.2317):
        total = kinetic + mass
        measured = stats.norm(total, 0.2468 + 0.1492 * total**0.5 + 0.069 * total)
        shape = left**2 + right**2 * (1 - kinetic / energy) ** 2
        shape -= left * right * mass * kinetic / energy**2
        return 88.06 / mass * shape * (measured.cdf(10.5) - measured.cdf(10))

    found = physics.scattering(inputs.recoil, np.array([11.0]))[0][7, 0]
    assert found == pytest.approx(integrate.quad(integrand, 0, 242 / 22.511)[0], rel=1e-6)
    events = sum(
        flux * physics.scattering(inputs.recoil, x.energies)[0] @ x.shares
        for flux, x in inputs.sources.values()
    )
    per_kiloton_year = events[[0, 7, 15]] * 1e-46 * 3.343e32 * 3.156e7
    np.testing.assert_allclose(per_kiloton_year, [125.2, 34.22, 4.490], rtol=5e-4)


def test_the_fluxes_have_their_errors_and_correlations(inputs):
    covariance = inputs.flux_factor @ inputs.flux_factor.T
    errors = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(errors, [0.01, 0.01, 0.3, 0.09, 0.165, 0.16, 0.185, 0.115])
    found = (covariance / np.outer(errors, errors))[[0, 0, 0, 3, 5], [1, 3, 4, 4, 6]]
    np.testing.assert_allclose(found, [0.83, -0.77, -0.52, 0.65, 1.0], atol=0.005)


def test_the_walls_bound_p_between_their_knots_and_cut_little_more():
    rng, rows, fine = np.random.default_rng(0), series.walls(), terms(np.linspace(0, 15, 15_001))
    directions = rng.normal(size=(12, 400)) * 10 ** rng.uniform(-2, 0, (12, 400))
    on_a_wall = directions * (0.5 - series.MARGIN) / np.abs(rows @ directions).max(0)
    reach = np.abs(fine @ on_a_wall).max(0)
    assert 0.495 < reach.min() < reach.max() <= 0.5


@pytest.mark.parametrize("case", EXPECTED)
def test_the_posterior_matches_the_check_values(samples, case):
    found = samples[case]
    boron = [found.mu["fluxes"]["8B"]] if case != "prior" else []
    quantiles = np.quantile(np.column_stack([found.mu["survival"], *boron]), LEVELS, axis=0)
    np.testing.assert_allclose(quantiles, EXPECTED[case], atol=0.012, rtol=0)
    assert found.converged
    assert np.hstack(jax.tree.leaves(found.r_hat)).max() < 1.01
    curves = solar.survival(np.linspace(0, 15, 1777), found.mu["coefficients"][::5])
    assert 0 <= curves.min() < 0.002
    assert 0.998 < curves.max() <= 1


def test_the_density_is_the_gaussian_with_the_fluxes_covariance_added(inputs, samples):
    found = samples["active"]
    points = np.pad(found.mu["coefficients"][::200], [(0, 0), (0, 9)])
    expected = Reference(inputs, "active", 1.0).log_density(points)
    assert np.ptp(found.log_density.ravel()[::200] - expected) < 1e-8


def test_fixed_fluxes_narrow_the_band(inputs):
    fixed = dataclasses.replace(inputs, flux_factor=np.zeros((8, 8)))
    found = solar.sample(1, fixed, conversion="sterile", energies=8, draws=200).mu["survival"]
    np.testing.assert_allclose(np.quantile(found, LEVELS), [0.469, 0.446, 0.491], atol=0.003)


def test_doubted_errors_follow_the_gamma_law_and_no_flux_is_negative(inputs):
    found = solar.sample(0, inputs, conversion="sterile", epsilon=0.5, draws=200)
    ratios = [found.mu["error_ratios"][x] for x in ("solar model", *inputs.systematics)]
    points = np.column_stack([found.mu["coefficients"], *(2 * np.log(ratios))])
    expected = Reference(inputs, "sterile", 0.5).log_density(points)
    assert np.ptp(found.log_density.ravel() - expected) < 1e-6
    assert 0 <= found.mu["fluxes"]["hep"].min() < 0.05


def test_a_report_names_an_outlier_and_draws_users_text_as_typed(inputs, samples):
    slipped = dataclasses.replace(inputs, values=inputs.values * (1 + np.eye(19)[1]), title="$^$")
    report = {"epsilon": 0.0} | summary_of(slipped, samples, ENERGIES, 0.6827)
    assert report["notes"][:2] == inputs.notes
    assert "sterile conversion, GALLEX lies 11." in report["notes"][2]
    result = report["results"]["sterile"]
    np.testing.assert_allclose(np.sum(result["density"], 1) / 50, 1)
    at_eight = np.interp(8, report["band_energies"], result["bands"][0]["upper"])
    assert at_eight == pytest.approx(result["upper"][3], abs=1e-3)
    for figure in (bands_figure(report), sensitivity_figure(slipped)):
        assert figure.get_suptitle() == r"\$^\$"
        assert "from memory" in " ".join(figure.get_supxlabel().split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conversion": "both"}, "choose from sterile, active"),
        ({"epsilon": -0.1}, "epsilon is -0.1"),
        ({"epsilon": np.nan}, "epsilon is nan"),
        ({"energies": [1, 16]}, r"energies\[1\] is 16; give 0 to 15 MeV"),
        ({"draws": 10**9}, "20 to 10,000"),
    ],
)
def test_bad_options_are_refused(inputs, options, message):
    with pytest.raises(dubio.InputError, match=message):
        solar.sample(0, inputs, **{"conversion": "active"} | options)


@pytest.mark.parametrize(("cl", "remedy"), [(0.999, "or give 2500 draws"), (1 - 1e-7, "lower it$")])
def test_a_level_beyond_the_draws_is_refused(cl, remedy):
    with pytest.raises(dubio.InputError, match=remedy):
        analyse(None, "both", 0.0, None, cl, None, 0, None, None, False)


@pytest.mark.slow
def test_doubted_errors_agree_with_a_random_walk(inputs):
    reference = Reference(inputs, "sterile", 0.5)
    points = random_walk(reference.log_density, 21, 30_000)
    fluxes = reference.fluxes(points, np.random.default_rng(2))
    expected = np.column_stack([points[:, :12] @ terms(ENERGIES).T, fluxes[:, 4]])
    found = solar.sample(0, inputs, conversion="sterile", epsilon=0.5, energies=ENERGIES)
    assert found.converged
    np.testing.assert_allclose(
        np.quantile(np.column_stack([found.mu["survival"], found.mu["fluxes"]["8B"]]), LEVELS, 0),
        np.quantile(expected[(fluxes >= 0).all(1)], LEVELS, 0),
        atol=0.02,
    )


@pytest.mark.slow
def test_the_command_repeats_itself_on_a_copy_of_its_inputs(tmp_path):
    def run(*arguments):
        program = [sys.executable, "-m", "dubio", "solar", *arguments]
        return subprocess.run(program, cwd=tmp_path, capture_output=True, encoding="utf-8")

    report = json.loads(run("--json", "--energies", "0.3,0.86,3,8,13").stdout)
    for case, expected in EXPECTED.items():
        found = [report["results"][case][key] for key in ("value", "lower", "upper")]
        np.testing.assert_allclose(found, np.array(expected)[:, :5], atol=0.012)
    assert "dubio solar --inputs mine" in run("--copy-inputs", "mine").stdout
    text = run("--inputs", "mine", "--plot", "p.png", "--plot-sensitivity", "s.pdf").stdout
    for words in ("1496 days", "from memory", "not a reproduction"):
        assert words in text
    sterile = report["results"]["sterile"]
    assert (
        "{:.2f} [{:.2f}, {:.2f}]".format(*(sterile[x][1] for x in ("value", "lower", "upper")))
        in text
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "s.pdf").read_bytes().startswith(b"%PDF")
    refused = run("--inputs", "elsewhere")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
