"""Untidy, impossible and oversized input, and two published combinations with real matrices."""

import numpy as np
import pytest
from general_reference import ONE_SIGMA, Problem, coefficient, law, least_squares
from numpy.testing import assert_allclose

import dubio
from dubio import Source

VALUES, STAT = np.array([1.0, 2, 4]), 0.09 * np.eye(3)
INDEFINITE = np.array([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]])  # eigenvalues −0.8, 1.9, 1.9
REPAIRED = np.array([[1, 0.5, 0.5], [0.5, 1, -0.5], [0.5, -0.5, 1]])


def with_source(*arguments, known=STAT, **options):
    return dubio.correlated(VALUES, known, [Source("beam", *arguments, **options)], labels="abc")


@pytest.mark.parametrize("epsilon", [0.0, 1e-9])
def test_a_singular_matrix_is_never_padded(epsilon):
    source = np.ones(3), coefficient(3, -0.5), 0.5
    model = Problem(VALUES, np.eye(3) / 100, np.zeros(3), 0.5, (source,)).model()
    model = dubio.with_epsilon(model, epsilon)
    assert model.notes == ()
    assert model.sources[0].rank == 2
    found = dubio.interval(model, ONE_SIGMA, "wilks")
    assert_allclose([found.mu, found.upper - found.mu], [7 / 3, 0.1 / 3**0.5])
    assert dubio.fit(model).deviance == pytest.approx(3.0905, abs=1e-4)


@pytest.mark.parametrize(("shifts", "correlation", "rank"), [
    (1, "none", 3),
    ([1, 0, -2], "none", 2),
    ([1, 3, -2], "full", 1),
    (1, 0.99, 3),
    (1, 0.9995, 1),
    ([1, 1, 0], [[1, -1, 0.3], [-1, 1, 0.3], [0.3, 0.3, 1]], 1),
])  # fmt: skip
def test_the_rank_counts_eigenvalues_over_the_shifted_measurements(shifts, correlation, rank):
    model = with_source(shifts, correlation, law(0.3))
    assert model.sources[0].rank == rank
    assert model.notes == ()


@pytest.mark.parametrize("eoe", [None, law(0.3)])
def test_an_impossible_total_names_the_source_and_its_eigenvalue(eoe):
    sources = [Source("fine", 0.1, "full"), Source("beam", 1, INDEFINITE, eoe)]
    with pytest.raises(dubio.InputError, match=r"'beam'.*eigenvalue -0\.8,"):
        dubio.correlated(VALUES, STAT, sources)


def test_an_indefinite_source_that_is_not_doubted_is_kept():
    model = with_source(1, INDEFINITE, known=np.eye(3))
    assert_allclose(model.covariance, np.eye(3) + INDEFINITE)
    assert model.notes == ()


def test_an_indefinite_source_that_is_doubted_is_repaired_and_reported():
    model = with_source(1, INDEFINITE, law(0.3), known=np.eye(3))
    assert_allclose(model.covariance, np.eye(3) + REPAIRED)
    assert model.sources[0].rank == 2
    before, after = (least_squares(VALUES, np.eye(3) + x)[0][0] for x in (INDEFINITE, REPAIRED))
    (note,) = model.notes
    assert "'beam' (-0.8)" in note
    assert f"by {after - before:+.2g} " in note
    later = dubio.with_epsilon(with_source(1, INDEFINITE, known=np.eye(3)), 0.3)
    assert_allclose(later.covariance, model.covariance)
    assert later.notes == model.notes


def test_a_known_source_is_repaired_if_only_a_doubted_error_hides_its_fault():
    sources = [Source("beam", 1, INDEFINITE), Source("rest", 1, "none", law(0.3))]
    model = dubio.correlated(VALUES, STAT, sources)
    assert_allclose(model.covariance, STAT + np.eye(3) + REPAIRED)
    assert "'beam'" in model.notes[0]


def test_a_masked_measurement_causes_no_repair():
    source = Source("beam", 1, INDEFINITE, law(0.3))
    model = dubio.correlated(VALUES, STAT, [source], mask=[True, True, False])
    assert_allclose(model.covariance[:2, :2], (STAT + INDEFINITE)[:2, :2])
    assert model.notes == ()


def test_an_asymmetric_entry_is_reported_and_averaged():
    matrix = np.array([[1, 0.36, 0], [0.86, 1, 0], [0, 0, 1]])
    for model in with_source(1, matrix, known=None), with_source(0, "none", known=matrix):
        assert_allclose(model.covariance, (matrix + matrix.T) / 2)
        assert "0.36 for (a, b) and 0.86 for (b, a)" in model.notes[0]


def oversized(size=3, sources=0, parameters=1):
    many = [Source(f"s{i}", 1, "none", law(0.3), per_measurement=True) for i in range(sources)]
    return dubio.correlated(np.zeros(size), np.eye(size), many, design=np.eye(size, parameters))


REFUSALS = {
    "'beam' is 1.5; give a coefficient": lambda: with_source(1, 1.5),
    r"'beam' is 1.5 for \(a, b\)": lambda: with_source(1, coefficient(3, 1.5)),
    r"'beam' is nan for \(a, b\)": lambda: with_source(1, coefficient(3, np.nan)),
    r"0.5 for \(a, a\); give 1 on the diagonal": lambda: with_source(1, np.eye(3) / 2),
    r"shape \(2, 2\); give one number, or 3 × 3": lambda: with_source(1, np.eye(2)),
    "choose from none, full": lambda: with_source(1, "partial"),
    r"'beam': shifts\[1\] is nan": lambda: with_source([1, np.nan, 1], "full"),
    "'beam' has 2 shifts": lambda: with_source([1, 2], "full"),
    "eoe of source 'beam' is 0.3": lambda: with_source(1, "full", 0.3),
    'needs the correlation "none"': lambda: with_source(1, "full", law([0.1, 0.2, 0.3])),
    "rank of source 'beam' is 4": lambda: with_source(1, "full", law(0.3), rank=4),
    "total covariance is singular": lambda: with_source(1, "full", known=None),
    "measurement b has a total error of 0": lambda: with_source([1, 0, 1], "none", known=None),
    r"is -0.09 for \(a, a\)": lambda: with_source(1, "none", known=-STAT),
    "known covariance is impossible": lambda: with_source(1, "none", known=INDEFINITE),
    r"such as np.diag\(stat": lambda: with_source(1, "none", known=[1, 1, 1]),
    r"values\[1\] is nan": lambda: dubio.correlated([1, np.nan, 2], STAT),
    "two sources are named 's'": lambda: dubio.correlated(VALUES, STAT, [Source("s", 1, 0)] * 2),
    "'known' names the known": lambda: dubio.correlated(VALUES, STAT, [Source("known", 1, 0)]),
    "source is 'other'": lambda: dubio.with_epsilon(with_source(1, 0), 0.3, "other"),
    "coefficient is 1.5": lambda: dubio.with_correlation(with_source(1, 0), "beam", 1.5),
    "toys need ε ≤ 2": lambda: dubio.simulate(0, with_source(1, 0, law(3)), 0.0, 10),
    "301 measurements; the limit is 300": lambda: oversized(301),
    "501 sources; the limit is 500": lambda: oversized(sources=501),
    "2100 unknown scales; the limit is 2000": lambda: oversized(300, 7),
    "1 to 30 parameters": lambda: oversized(40, parameters=31),
}


@pytest.mark.parametrize(("message", "build"), REFUSALS.items(), ids=REFUSALS)
def test_bad_input_is_refused_at_once(message, build):
    with pytest.raises(dubio.InputError, match=message):
        build()


def test_top_mass_with_no_doubt():
    model = dubio.read("example:top-mass", epsilon=0)
    best = dubio.fit(model)
    assert best.mu == pytest.approx(172.5134, abs=5e-5)
    assert best.deviance == pytest.approx(7.564, abs=5e-4)
    assert least_squares(model.values, model.covariance)[1] ** 0.5 == pytest.approx(
        0.3293, abs=5e-5
    )
    (note,) = model.notes
    assert "'ptmiss' is not symmetric: it has 0.36 for (e, f) and 0.86 for (f, e)" in note


def test_top_mass_with_every_matrix_repaired():
    model = dubio.with_epsilon(dubio.read("example:top-mass", epsilon=0), 0.3)
    mu, variance, _ = least_squares(model.values, model.covariance)
    assert_allclose([mu[0], variance[0, 0] ** 0.5], [172.5121, 0.3310], rtol=0, atol=5e-5)
    assert "'PDF' (-2.46)" in model.notes[1]


def test_top_mass_with_one_doubted_source():
    """The references are from gvm-combinations 0.1.0, whose Bartlett factor is 1.1251."""
    model = dubio.with_epsilon(dubio.read("example:top-mass", epsilon=0), 0.3, "LHCbJES")
    found = dubio.interval(model, 0.683, "bartlett")
    assert_allclose([found.mu, *found.pieces[0]], [172.534, 172.189, 172.871], rtol=0, atol=5e-4)
    wilks = dubio.interval(model, 0.711486, "wilks")  # χ² = 1.1251 × that of 0.683
    assert_allclose(wilks.pieces[0], found.pieces[0], rtol=0, atol=3e-5)


def test_top_mass_with_eight_doubted_sources():
    model = dubio.read("example:top-mass")
    assert len(model.doubted) == 8
    assert dubio.fit(model).mu == pytest.approx(172.54, abs=0.005)


def test_newtons_constant_with_codatas_correlations():
    found = dubio.breakdown(dubio.read("example:newton-g-correlated", epsilon=0))
    assert_allclose([found.mu, found.error], [6.6743004, 0.0000379], rtol=0, atol=5e-8)
    assert np.abs(found.pulls).max() == pytest.approx(7.75, abs=0.005)
    model = dubio.read("example:newton-g-correlated")
    assert least_squares(model.values, model.covariance)[2] == pytest.approx(195.68, abs=0.005)
