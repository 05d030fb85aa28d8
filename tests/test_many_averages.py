import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from reference import KAON
from rich.console import Console
from scipy import integrate, stats

import dubio
from dubio.bayes.posterior import summarise
from dubio.bayes.ragged import summarise_ragged
from dubio.combining.ranking import averages
from dubio.report.averages import averages_csv, averages_report, averages_text

LEVELS = np.array([0.5, 0.15865, 0.84135])
ENDS = ("value", "lower", "upper")
HEADER = "group,label,value,stat,syst_plus,syst_minus\n"
MIXED = """\
calm,a,1.0,0.1,0.1,0.1
outlier,a,10.0,0.3,0.5,0.3
calm,b,1.1,0.1,0.2,0.2
outlier,b,10.4,0.4,0.4,0.4
=1+1 [red],a,5e-12,0,1e-12,1e-12
outlier,c,16.0,0.1,0.4,0.2
outlier,d,9.8,0.5,0,0
tied,a,0,0.1,1,1
tied,b,10,0.1,1,1
"""


def written(folder, text, name="table.csv"):
    (folder / name).write_text(text)
    return str(folder / name)


def by_group(found):
    columns = found.columns.values()
    rows = (dict(zip(found.columns, x, strict=True)) for x in zip(*columns, strict=True))
    return {row["group"]: row for row in rows}


def ends(row, method):
    return [row[f"{method}_{end}"] for end in ENDS]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return written(tmp_path_factory.mktemp("mixed"), HEADER + MIXED)


def test_a_lone_measurement_has_students_law(mixed):
    row = by_group(averages(mixed))["=1+1 [red]"]
    assert np.array(ends(row, "bayesian")) * 1e12 == pytest.approx(5 + stats.t(2).ppf(LEVELS))
    assert (row["bayesian_std"], row["size"]) == (np.inf, 1)


@pytest.mark.parametrize("epsilon", [0.05, 1.0, 4.0])
def test_far_quantiles_and_moments_that_do_not_exist(epsilon):
    model = dubio.independent([[3.0], [0.0]], 2, dubio.ErrorOnError.from_epsilon(epsilon))
    levels, law = np.array([1e-3, 0.4, 0.99]), stats.t(0.5 / epsilon**2, 3, 2)
    found = summarise_ragged(model, np.array([3.0, 0.0]), levels)
    assert found.quantiles[:, 0] == pytest.approx(law.ppf(levels), rel=1e-5)
    moments = (3, law.std()) if epsilon < 0.5 else (np.nan, np.inf)
    assert (found.mean[0], found.std[0]) == pytest.approx(moments, nan_ok=True)


def test_the_published_kaon_posterior():
    """D'Agostini, arXiv:2001.03466, gives 493.6678 ± 0.01608 by Monte Carlo."""
    model = dubio.independent(KAON[0][None], KAON[1], dubio.ErrorOnError(1.3, 0.6))
    found = summarise_ragged(model, np.array([493.66]), LEVELS)
    assert (*found.mean, *found.std) == pytest.approx((493.6678, 0.01608), abs=5e-5)


def test_a_narrow_peak_far_from_every_anchor_is_found():
    """Two trusted errors fix the peak at 500, though the stated best fit is not there."""
    model = dubio.independent([[0.0, 1000.0]], 1, dubio.ErrorOnError.from_epsilon(0))
    found = summarise_ragged(model, np.array([137.0]), LEVELS)
    assert found.quantiles[:, 0] == pytest.approx(stats.norm(500, 0.5**0.5).ppf(LEVELS), abs=1e-5)


def test_known_and_doubted_errors_against_plain_integration(mixed):
    row = by_group(averages(mixed))["calm"]
    mu, log_tau = np.linspace(-19, 21, 8001), np.linspace(-5, 25, 301)[:, None]
    density = 1.0
    for value, syst in ((1.0, 0.1), (1.1, 0.2)):
        factor = stats.norm.pdf(mu, value, np.sqrt(0.1**2 + np.exp(log_tau) * syst**2))
        density = density * np.sum(factor * np.exp(-log_tau - np.exp(-log_tau)), 0)
    below = integrate.cumulative_simpson(density, x=mu, initial=0)
    expected = np.interp(LEVELS, below / below[-1], mu)
    assert ends(row, "bayesian") == pytest.approx(expected, abs=5e-5)


def test_without_doubt_the_best_fit_is_the_pdgs_mean(mixed):
    columns = averages(mixed, epsilon=0).columns
    assert columns["shift"] == pytest.approx(0, abs=1e-8)
    calm = list(columns["group"]).index("calm")
    assert columns["change"][calm] == pytest.approx(0, abs=1e-7)
    assert columns["bayesian_std"][calm] == pytest.approx((1 / 0.02 + 1 / 0.05) ** -0.5)


def test_the_ranking_and_a_tie(mixed):
    found = averages(mixed)
    rows = by_group(found)
    assert (found.epsilon, found.doubt, rows["outlier"]["size"]) == (0.5, "syst", 4)
    assert next(iter(rows)) == "outlier"
    assert (np.diff(found.columns["change"]) <= 0).all()
    assert rows["tied"]["cowan_value"] + rows["tied"]["cowan_tied_value"] == pytest.approx(10)
    assert np.isfinite(found.columns["cowan_tied_value"]).sum() == 1


def test_a_failure_stays_in_its_own_group(mixed, tmp_path):
    absurd = "absurd,a,0,1e-200,1e-200,1e-200\nabsurd,b,1e200,1e190,1e190,1e190\n"
    found = averages(written(tmp_path, HEADER + MIXED + absurd))
    first, *others = by_group(found).values()
    assert first["group"] == "absurd"
    assert first["bayesian_status"] != "converged"
    assert np.isnan(first["bayesian_value"])
    assert [x["change"] for x in others] == pytest.approx(averages(mixed).columns["change"])
    assert "Not converged: " in text_of(found)


def text_of(found, top=20):
    console = Console(width=200)
    with console.capture() as captured:
        console.print(averages_text(averages_report(found, "table.csv", 0.6827, 0), top))
    return captured.get()


def test_the_outputs_keep_labels_as_text(mixed):
    found = averages(mixed)
    text = text_of(found)
    for words in ("4 averages of 9", "ε = 0.5", "credible", "=1+1 [red]", "10⁻¹²", "fits as well"):
        assert words in text
    assert "calm" not in text_of(found, top=1)
    rows = {row["group"]: row for row in csv.DictReader(averages_csv(found).splitlines())}
    assert rows.keys() == {"calm", "outlier", "tied", "'=1+1 [red]"}
    assert float(rows["calm"]["bayesian_upper"]) == by_group(found)["calm"]["bayesian_upper"]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("group,value,error\na,1,1\n,2,1\n", {}, "group"),
        ("group,value,error\n" + "a,1,1\n" * 501, {}, "the limit is 500"),
        ("group,value,error\na,1,1\n", {"doubt": "syst"}, 'no "syst"'),
        ("group,value,error\na,1,1\n", {"doubt": "stat"}, "doubt"),
        ("group,value,error\na,1,1\n", {"epsilon": -1}, "epsilon"),
        ("group,value,error\na,1,1\n", {"epsilon": [0.1, 0.2]}, "one number"),
        ("group,value,error\na,1,1\n", {"cl": 68}, "cl"),
        ("group,value,error\na,1,1\n", {"calibrate": True}, "number of averages"),
        ("group,value,error\na,1,1\n", {"calibrate": 1, "cl": 0.01}, "toys calibrate"),
    ],
    ids=lambda x: str(x)[:30],
)
def test_bad_input(tmp_path, text, options, words):
    with pytest.raises(dubio.InputError, match=words):
        averages(written(tmp_path, text), **options)


@pytest.mark.slow
def test_hard_batches_agree_with_the_general_posterior():
    rng, shape = np.random.default_rng(0), (300, 8)
    total, known = 10 ** rng.uniform(-2, 1, shape), rng.choice([0, 0.01, 0.5, 0.9999, 1], shape)
    gaps = rng.choice([0, 30, 1e3], (300, 1)) * rng.integers(0, 3, shape)
    epsilon = rng.choice([0, 0.02, 0.2, 0.5, 2], (300, 1)) * rng.choice([0.5, 1], shape)
    model = dubio.independent(
        total * rng.standard_t(2, shape) + gaps,
        total * np.sqrt(1 - known**2),
        dubio.ErrorOnError.from_epsilon(epsilon),
        stat=total * known,
        mask=np.arange(8) < rng.integers(1, 9, (300, 1)),
    )
    found = summarise_ragged(model, dubio.fit(model).mu, LEVELS)
    moments, quantiles = summarise(model, *LEVELS)
    assert not found.status.any()
    assert np.abs((found.quantiles - quantiles) / (quantiles[2] - quantiles[1])).max() < 1e-5
    assert found.std == pytest.approx(moments["std"], rel=1e-5)
    assert (np.isnan(found.mean) == np.isnan(moments["mean"])).all()


@pytest.mark.slow
def test_groups_of_every_size_with_their_own_epsilon(tmp_path):
    rng, lines, models = np.random.default_rng(1), ["group,value,error,epsilon"], {}
    for size in (41, 3, 9):
        table = np.array([rng.standard_t(2, size), *rng.uniform(0.2, 1, (2, size))])
        lines += [f"n{size},{','.join(map(str, row))}" for row in table.T]
        models[f"n{size}"] = dubio.independent(
            *table[:2], dubio.ErrorOnError.from_epsilon(table[2])
        )
    found = averages(written(tmp_path, "\n".join(lines)))
    assert (found.epsilon, found.doubt) == (None, "total")
    for name, row in by_group(found).items():
        assert row["cowan_value"] == pytest.approx(dubio.fit(models[name]).mu)
        assert ends(row, "bayesian") == pytest.approx(summarise(models[name], *LEVELS)[1])


def command(*arguments):
    line = [sys.executable, "-m", "dubio", *arguments, "--json", "--epsilon", "0.3", "--cl", "0.9"]
    return json.loads(subprocess.run(line, capture_output=True, check=True).stdout)


@pytest.mark.slow
@pytest.mark.parametrize("doubt", ["syst", "total"])
def test_a_group_has_the_numbers_of_combine(mixed, tmp_path, doubt):
    lines = [x for x in MIXED.splitlines(keepends=True) if x.startswith("outlier")]
    alone = command("combine", written(tmp_path, HEADER + "".join(lines)), "--doubt", doubt)
    saved = tmp_path / "all.csv"
    report = command(
        "averages", mixed, "--doubt", doubt, "--calibrate", "--top=2", f"--csv={saved}"
    )
    (ours,) = (x["methods"] for x in report["averages"] if x["group"] == "outlier")
    for method in ("bayesian", "pdg", "cowan"):
        theirs = alone["methods"][method]
        assert ours[method]["value"] == pytest.approx(theirs["value"], abs=1e-6)
        allowed = 4 * theirs["monte_carlo_error"] + 1e-6 if method != "pdg" else 1e-9
        for end in ("lower", "upper"):
            assert ours[method][end] == pytest.approx(theirs[end], abs=allowed)
    assert report["averages"][-1]["methods"]["cowan"]["lower"] is None
    assert len(saved.read_text().splitlines()) == 5
