import json
import subprocess
import sys

import pytest
from rich.console import Console

import dubio
from dubio.cli import cache, run_poisson
from dubio.report.counts import counts_text


@pytest.fixture
def report_of(monkeypatch):
    monkeypatch.setattr(cache, "enable", lambda: None)
    monkeypatch.setattr(cache, "favour_compiling", lambda: None)

    def call(count, epsilon=0.0, cl=0.9, **typed):
        given = {"background": ("0", "0"), "efficiency": ("1", "0"), "luminosity": ("1", "0")}
        given = {name: (*pair, None) for name, pair in (given | typed).items()}
        return run_poisson.report_of(count, given, epsilon, cl, 0, None)

    return call


def text_of(report):
    console = Console(width=200)
    with console.capture() as captured:
        console.print(counts_text(report))
    return captured.get()


def run(folder, *arguments):
    command = [sys.executable, "-m", "dubio", "poisson", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def test_the_headline_without_errors_is_feldman_and_cousins(report_of):
    text = text_of(report_of("10", background=("3", "0")))
    assert "Signal: [2.63, 13.50] at 90% confidence (Feldman-Cousins)" in text


def test_an_empty_interval_and_a_deficit_are_explained(report_of):
    report = report_of("0", background=("1e6", "0"))
    assert report["methods"]["central"]["interval_status"] == "empty"
    assert report["methods"]["flat"]["upper_limit"] == pytest.approx(2.302585)
    assert "Empty: that method rejects every signal" in text_of(report)
    assert "standard deviations below the background" in text_of(report)


def test_a_limit_beyond_the_sensitivity_and_an_idle_epsilon_are_named(report_of):
    lucky, usual = (
        report_of("0", 0.5, background=("2.2", "0")),
        report_of("2", background=("2.2", "0")),
    )
    assert lucky["methods"]["central"]["upper_limit"] == pytest.approx(2.302585 - 2.2, abs=1e-6)
    for words in ("could hardly see", "ε has no effect"):
        assert words in text_of(lucky)
        assert words not in text_of(usual)


def test_a_coverage_of_zero_is_explained(report_of):
    curves = {"flat": {"interval": {"probability": [0.0, 0.9], "error": [0.0, 0.0]}}}
    report = report_of("0") | {"coverage": {"truths": [0.0, 1.0], "toys": None, "methods": curves}}
    assert "never holds 0" in text_of(report)


@pytest.mark.slow
def test_errors_may_be_percentages_and_results_scale_with_the_exposure(report_of):
    report = report_of("4", efficiency=("0.5", "10%"), luminosity=("2e9", "0"))
    plain = report_of("4", efficiency=("100%", "0.1"))
    assert report["headline"] == "toys"
    for name, x in report["methods"].items():
        assert x["upper"] * 1e9 == pytest.approx(plain["methods"][name]["upper"])
    assert "Cross section / 10^-9: [1." in text_of(report)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        ("-3", {}, "the count is -3; give a whole number"),
        ("2.5", {}, "the count is 2.5; give a whole number"),
        ("1,000", {}, "the count is '1,000'; give a number"),
        ("3", {"background": ("-1", "0")}, "--background is -1"),
        ("3", {"background": ("1", "inf")}, "--background-error is inf"),
        ("3", {"efficiency": ("80", "0")}, "give a fraction such as 0.8"),
        ("3", {"efficiency": ("80%", "5%")}, "percentage points"),
        ("3", {"luminosity": ("0", "0")}, "--luminosity is 0"),
        ("3", {"epsilon": -0.1}, "--epsilon is -0.1"),
        ("3", {"cl": 90}, "--cl is 90"),
        ("3", {"cl": 0.999999, "background": ("1", "1")}, "toys reach levels"),
    ],
)
def test_bad_options_are_named(report_of, count, options, message):
    with pytest.raises(dubio.InputError, match=message):
        report_of(count, **options)


@pytest.mark.slow
@pytest.mark.parametrize("extra", [[], ["--background-error", "1", "--epsilon", "0.3"]])
def test_the_command_prints_json_and_plots_coverage(tmp_path, extra):
    options = "--background", "3", "--json", "--toys", "500", "--plot", "coverage.png"
    done = run(tmp_path, "6", *options, *extra)
    report = json.loads(done.stdout)
    assert round(report["methods"]["feldman_cousins"]["upper"], 2) == 8.47
    curve = report["coverage"]["methods"][report["headline"]]["interval"]
    assert all(x + 3 * dx >= 0.9 for x, dx in zip(*curve.values(), strict=True))
    assert (tmp_path / "coverage.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_command_refuses_without_a_traceback(tmp_path):
    done = run(tmp_path, "-3")
    assert done.returncode == 1
    assert done.stderr == "dubio: the count is -3; give a whole number of events, from 0 to 1e9\n"
