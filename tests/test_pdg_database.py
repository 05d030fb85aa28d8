import math
import sys

import numpy as np
import pytest

import dubio
from dubio.combining.ranking import averages
from dubio.io.pdg_database import read_pdg, read_review


@pytest.fixture
def pdg():
    return pytest.importorskip("pdg")


def row_of(source, value):
    (row,) = (row for row in read_pdg(source).rows if row.value == pytest.approx(value, abs=0))
    return row


@pytest.mark.usefixtures("pdg")
def test_the_neutron_lifetime():
    contents = read_pdg("pdg:s017t")
    assert (contents.title, contents.unit, len(contents.rows)) == ("n MEAN LIFE", "s", 8)
    first, whole = contents.rows[0], contents.rows[4]
    assert (first.label, first.value) == ("MUSEDINOVIC 2025", 877.82)
    assert first.errors == {"stat": (0.22, 0.22), "syst": (0.20, 0.17)}
    assert (whole.label, whole.errors) == ("ARZUMANOV 2015", {"error": (1.2, 1.2)})
    caveats = " ".join(contents.caveats)
    for words in ("878.3 ± 0.4 s", "not used by the PDG", "YUE 2013", "Takahashi", "CC BY 4.0"):
        assert words in caveats


@pytest.mark.usefixtures("pdg")
def test_read_takes_an_identifier():
    model = dubio.read("pdg:S010M")
    assert sorted(model.errors) == pytest.approx([0.007, 0.011, 0.020, 0.029, 0.040, 0.054])
    assert "493.677 ± 0.013" in read_pdg("pdg:S010M").caveats[0]  # the average, not the fit


@pytest.mark.usefixtures("pdg")
def test_entries_that_are_stored_as_text_alone():
    assert row_of("pdg:Q007TP2", 162.9).errors == {
        "stat": (0.5, 0.5),
        "syst": (math.hypot(1.0, 2.1), math.hypot(1.0, 1.2)),
    }
    assert row_of("pdg:S034T", 506.4e-15).errors["stat"] == (3e-15, 3e-15)


@pytest.mark.usefixtures("pdg")
def test_a_nameless_column_gets_its_power_of_ten():
    assert row_of("pdg:S010L0", 0.0196).errors["stat"] == pytest.approx((0.0012, 0.0012))


@pytest.mark.usefixtures("pdg")
def test_an_experiments_total_error_is_not_taken_for_a_statistical_one():
    assert row_of("pdg:S012R7", 271.3e-8).errors.keys() == {"error"}


@pytest.mark.usefixtures("pdg")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("S041T39", "(< 1.2E-6)"),
        ("M015R6", "(consistent with 1)"),
        ("S043M", "no weighted average"),
        ("S043M", "AALTONEN 2022"),
        ("S041R19", "Rescaled"),
        ("B061PA1", "not PHASE"),
    ],
)
def test_what_is_left_out_is_said(name, words):
    assert words in " ".join(read_pdg(f"pdg:{name}").caveats)


@pytest.mark.usefixtures("pdg")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("", "no such identifier"),
        ("neutron's", "no such identifier"),
        ("S017", "Try pdg:S017"),
        ("S041.1", "Try pdg:S041R1"),
        ("M014PP", "no real value with an error"),
    ],
)
def test_what_cannot_be_averaged_is_refused(name, words):
    with pytest.raises(dubio.InputError, match=words):
        read_pdg(f"pdg:{name}")


@pytest.mark.parametrize("call", [lambda: dubio.read("pdg:S017T"), lambda: averages("pdg")])
def test_the_missing_package_is_named(monkeypatch, call):
    monkeypatch.setitem(sys.modules, "pdg", None)
    with pytest.raises(dubio.InputError, match=r'"pdg" is missing; run pip install'):
        call()


@pytest.mark.slow
def test_the_queries_agree_with_the_packages_own_interface(pdg):
    api = pdg.connect()
    for name, listing in list(read_review()[0].items())[::40]:
        item = api.get(name)
        (stored,) = (x for x in item.summary_values() if x.value_type_key == "AC")
        assert listing.stored[:3] == (stored.value, stored.error_positive, stored.error_negative)
        ours = [(x.value, *np.hypot.reduce([*x.errors.values()])) for x in listing.contents.rows]
        for entry in (next(x.values()) for x in item.get_measurements()):
            if entry.used_in_average and entry.value is not None and not entry.is_limit:
                theirs = entry.value, entry.error_positive, entry.error_negative
                assert pytest.approx(theirs, rel=1e-9, abs=0) in ours
    api.engine.dispose()


@pytest.mark.slow
@pytest.mark.usefixtures("pdg")
def test_the_stored_averages_of_the_review_are_reproduced():
    columns = averages("pdg").columns
    assert len(columns["group"]) >= 2553
    error = (columns["stored_upper_error"] + columns["stored_lower_error"]) / 2
    is_same = np.abs(columns["pdg_value"] - columns["stored_value"]) < 0.01 * error
    for name in ("upper_error", "lower_error", "scale_factor"):
        is_same &= np.abs(columns[f"pdg_{name}"] / columns[f"stored_{name}"] - 1) < 0.002
    assert is_same.sum() >= 2350
    assert (is_same == columns["stored_is_reproduced"]).all()
    for method in ("cowan", "bayesian", "pdg"):
        assert set(columns[f"{method}_status"]) == {"converged"}
