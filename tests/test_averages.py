import numpy as np
import pytest
from reference import KAON

import dubio


def test_the_kaon_mass_of_the_review():
    average = dubio.pdg_average(*KAON)
    assert average.mean == pytest.approx(493.676599, abs=1e-6)
    assert average.upper_error == average.lower_error == pytest.approx(0.012975, abs=1e-6)
    assert average.scale_factor == pytest.approx(2.36883, abs=1e-5)


def test_the_plain_scale_factor_has_no_cut():
    plain, weights = dubio.weighted_mean(*KAON), KAON[1] ** -2
    assert plain.mean == pytest.approx(np.average(KAON[0], weights=weights), rel=1e-14)
    assert plain.error == pytest.approx(weights.sum() ** -0.5)
    assert plain.scale_factor == pytest.approx(2.140, abs=1e-3)


def test_the_neutron_lifetime_of_the_review_with_its_asymmetric_errors():
    values = [877.82, 878.3, 877.7, 881.5, 880.2, 882.5, 880.7, 878.5]
    stat = [0.22, 1.6, 0.7, 0.7, 1.2, 1.4, 1.3, 0.7]
    upper = np.hypot(stat, [0.20, 1.0, 0.4, 0.6, 0, 1.5, 1.2, 0.3])
    lower = np.hypot(stat, [0.17, 1.0, 0.2, 0.6, 0, 1.5, 1.2, 0.3])
    average = dubio.pdg_average(values, upper, lower)
    found = average.mean, average.upper_error, average.lower_error, average.scale_factor
    assert found == pytest.approx((878.34745, 0.43574, 0.41282, 1.81153), abs=1e-5)


def test_one_measurement_within_the_cut_is_never_scaled():
    average = dubio.pdg_average([0, 100], [0.1, 5])
    assert (average.scale_factor, average.within_cut) == (1, 1)


def test_a_ragged_batch_with_a_bad_row():
    values = [[1, 3, np.nan], [1, 2, 6], [1, np.nan, 3]]
    average = dubio.pdg_average(values, 1, mask=[[1, 1, 0], [1, 1, 1], [1, 1, 1]])
    assert average.mean == pytest.approx([2, 3, np.nan], nan_ok=True)
    assert average.scale_factor[:2] == pytest.approx(np.sqrt([2, 7]))
    assert average.status[2] == dubio.Status.INVALID_INPUT


def test_an_error_exactly_on_the_cut_is_kept_in_any_unit():
    """With N = 2 the cut lies at √17 times the smaller error. The PDG's S041Q89 is such a case."""
    units = np.geomspace(1e-6, 1e6, 200)[:, None]
    average = dubio.pdg_average(units * [0, 6], units * [1, np.sqrt(17)])
    assert (average.within_cut == 2).all()
    assert average.scale_factor == pytest.approx(np.sqrt(2))
