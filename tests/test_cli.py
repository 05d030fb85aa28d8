import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from reference import KAON, model

import dubio


@pytest.fixture
def run(tmp_path):
    def command(*arguments, **files):
        for name, content in files.items():
            (tmp_path / name).write_text(content, "utf-8")
        program = [sys.executable, "-m", "dubio", *arguments]
        return subprocess.run(program, cwd=tmp_path, capture_output=True, encoding="utf-8")

    return command


def test_combine_agrees_with_the_library_and_repeats_through_its_cache(run):
    first = run("combine", "example:kaon-mass", "--json")
    report, kaon = json.loads(first.stdout), model(*KAON, 0.5)
    methods = report["methods"]
    assert (report["epsilon"], report["doubt"], report["cl"], first.stderr) == (
        0.5,
        "total",
        0.6827,
        "",
    )
    assert next(iter(methods)) == "cowan"
    for name, method in (("cowan", "toys"), ("bartlett", "bartlett"), ("wilks", "wilks")):
        found = dubio.interval(kaon, method=method)
        assert methods[name]["pieces"] == [pytest.approx([found.lower, found.upper], abs=1e-9)]
    assert methods["bayesian"]["value"] == pytest.approx(dubio.posterior(kaon).median, abs=1e-9)
    assert (methods["dagostini"]["mean"], methods["dagostini"]["std"]) == pytest.approx(
        (493.6678, 0.0161), abs=1e-4
    )
    assert methods["pdg"]["upper"] == pytest.approx(493.676599 + 0.012975, abs=2e-6)
    assert methods["weighted_mean"]["error"] == pytest.approx(0.0054775, abs=1e-7)

    assert run("combine", "example:kaon-mass", "--json").stdout == first.stdout
    traces = list(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*.trace"))
    assert traces
    for trace in traces:
        trace.write_bytes(trace.read_bytes()[:5000])
    assert run("combine", "example:kaon-mass", "--json").stdout == first.stdout


def test_the_text_has_the_headline_first_and_shows_pieces_and_labels_as_they_are(run):
    rows = "".join(
        f"[bold]{i}\x1b[0m,{x}e-11,1e-11\n" for i, x in enumerate([0, 0.1, -0.1, 10, 10.2, 9.8])
    )
    lines = run("combine", "data", data="label,value,error\n" + rows).stdout.splitlines()
    assert lines[0].endswith("× 10^-11")
    assert "ε = 0.5 on the total errors" in lines[1]
    assert "2 pieces" in lines[3]
    assert lines[-1].startswith(r"[bold]5\x1b[0m")


def test_a_moment_that_does_not_exist_is_null(run):
    report = json.loads(
        run("combine", "data", "--json", "--epsilon", "1", data="value,error\n5,1\n").stdout
    )
    bayesian = report["methods"]["bayesian"]
    assert (bayesian["mean"], bayesian["std"], bayesian["error_inflation"]) == (None, None, [None])
    assert bayesian["upper"] == pytest.approx(5 + 4.04918, abs=1e-3)


def test_study_prints_json_or_a_table(run):
    config = 'errors = [1, 2]\nepsilon = 0\nmethods = ["weighted_mean"]\ntoys = 100_000\n'
    (row,) = json.loads(run("study", "config", "--json", config=config).stdout)["results"]
    assert row["coverage"] == pytest.approx(0.6827, abs=3 * row["coverage_error"])
    assert row["median_width"] == pytest.approx(2 / 1.25**0.5, rel=1e-4)
    assert f"{100 * row['coverage']:.2f} ± 0.15" in run("study", "config").stdout


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["combine", "file"], "value,error\n1,1\nNaN,1\n", 'file, line 3: "value"'),
        (["combine", "file", "--epsilon", "-0.5"], "value,error\n1,1\n", "epsilon is -0.5"),
        (["combine", "file", "--cl", "95"], "value,error\n1,1\n", "cl is 95"),
        (["combine", "missing"], "", "missing: No such file"),
        (["study", "file"], "errors = [1]\nseeed = 1\n", 'file: unknown key "seeed"'),
    ],
)
def test_bad_input_gets_one_line_and_a_failing_exit(run, arguments, content, message):
    done = run(*arguments, file=content)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_a_printed_example_is_a_file_to_start_from(run, tmp_path):
    assert "example:newton-g" in run("examples").stdout
    (tmp_path / "g.csv").write_text(run("examples", "newton-g").stdout, "utf-8")
    assert dubio.read(tmp_path / "g.csv").size == 16


def test_help_loads_no_numerical_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dubio", "--help"],
        capture_output=True,
        text=True,
    )
    assert "combine" in done.stdout
    assert not any(name in done.stderr for name in ("jax", "numpy"))


def test_combine_loads_matplotlib_only_for_a_picture():
    program = "import sys, dubio.cli.run_combine; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.slow
def test_known_errors_are_doubted_apart_with_their_checks_and_a_scan(run):
    rows = "".join(f"{x},1,1\n" for x in (8, 9, 20, 11, 12))
    arguments = "combine", "data", "--epsilon", "0.2", "--scan-epsilon", "0,0.2"
    report = json.loads(run(*arguments, "--json", data="value,stat,syst\n" + rows).stdout)
    bartlett, (gaussian, same) = report["methods"]["bartlett"], report["scan"]
    assert report["doubt"] == "syst"
    assert (bartlett["lower"], bartlett["upper"]) == pytest.approx((9.975, 11.535), abs=1e-3)
    assert report["goodness_of_fit"]["statistic"] == pytest.approx(32.1827, abs=1e-4)
    assert (gaussian["value"], gaussian["upper"]) == pytest.approx((12, 12.6325), abs=0.015)
    assert same == {"epsilon": 0.2} | report["methods"]["cowan"]
    measurements = report["measurements"]
    assert sum(x["weight"] * x["value"] for x in measurements) == pytest.approx(10.7477, abs=1e-4)
    assert measurements[2]["result_without"] == pytest.approx(10)
    assert "on the systematic errors" in run(*arguments).stdout


@pytest.mark.slow
def test_a_correlated_file_reports_its_repairs_and_keeps_its_names_out_of_the_cache(run):
    text = run("examples", "top-mass").stdout.replace('"btag"', '"[bold]tagging"')
    report = json.loads(run("combine", "top.toml", "--json", **{"top.toml": text}).stdout)
    methods, sources = report["methods"], {x["name"]: x for x in report["sources"]}
    assert (methods["cowan"]["value"], methods["cowan"]["status"]) == (
        pytest.approx(172.544, abs=1e-3),
        "converged",
    )
    assert methods["weighted_mean"]["error"] == pytest.approx(0.33, abs=1e-3)
    assert (sources["LHCbJES"]["rank"], sources["PDF"]["fitted_inflation"]) == (2, None)
    assert max(sources, key=lambda name: sources[name]["impact"]) == "LHCbJES"
    assert report["tensions"][0]["between"] == ["ATLAS", "CMS"]
    assert "0.36 for (e, f) and 0.86 for (f, e)" in report["notes"][0]
    assert "moved the result" in report["notes"][1]
    assert "\n[bold]tagging " in run("combine", "top.toml").stdout
    cached = Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*.trace")
    assert not any(b"tagging" in file.read_bytes() for file in cached)


@pytest.mark.slow
def test_combine_adds_the_hierarchical_methods(run):
    report = json.loads(run("combine", "example:kaon-mass", "--hierarchical", "--json").stdout)
    methods, kaon = report["methods"], model(*KAON, 0.5)
    added = dubio.with_added_variance(kaon)
    assert methods["added_variance"]["std"] == pytest.approx(dubio.posterior(added).std)
    assert methods["profiled_variance"]["upper"] == pytest.approx(dubio.interval(added).upper, 1e-9)
    for name in ("hyperprior", "profiled_epsilon"):
        assert methods[name]["lower"] < methods["cowan"]["value"] < methods[name]["upper"]
