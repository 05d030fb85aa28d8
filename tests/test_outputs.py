"""The page, the exports, the notebook's tables, and the safety of writing them."""

import csv
import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import bs4
import numpy as np
import pytest
from stored_reports import shown_labels, two_parameters, two_pieces
from typer.testing import CliRunner

import dubio
from dubio.cli import run_combine
from dubio.cli.main import app
from dubio.combining.result import Combination
from dubio.combining.verb import combine
from dubio.io.outputs import write
from dubio.report.exports import csv_text
from dubio.report.latex import escaped


def parsed(html):
    return bs4.BeautifulSoup(html, "html.parser")


def rows_of(html):
    return [[cell.text for cell in row] for row in parsed(html)("tr")]


def test_the_page_is_whole_and_shows_every_text_as_typed(tmp_path):
    result, title = two_pieces(), "</title><img src=x>"
    Combination(result.report | {"title": title}, result.model).save(tmp_path / "a.html")
    page = parsed((tmp_path / "a.html").read_text("utf-8"))
    assert page.title.text == page.h1.text == title
    assert not page(["script", "b", "link", "a"])
    assert [x["src"][:19] for x in page("img")] == ["data:image/svg+xml;"] * 6
    headings = {x.text: x.parent for x in page("h2")}
    assert {"Results", "Plots", "Tests", "Scan", "Settings"} <= headings.keys()
    assert [x.text for x in headings["Input"].tbody("th")] == shown_labels(result)
    assert page.strong.text == "(0.2 +10.4 -0.8) × 10⁻¹¹"


def test_a_combination_shows_itself_as_text_and_as_a_table():
    result = two_parameters()
    assert repr(result).startswith("m1 = 1.15 +0.12 -0.14 GeV/$c^2$\n")
    html = result._repr_html_()
    assert "mathjax_ignore" in parsed(html).div["class"]
    assert ["Method", "Result: $m_2$ (GeV/$c^2$)", "Notes"] in rows_of(html)
    assert ["PDG", "2.04 ± 0.08", "S = 1.16"] in rows_of(html)


def test_csv_and_json_keep_every_digit_of_every_parameter(tmp_path):
    result = two_parameters()
    result.report["parameters"][0] = "=SUM(A1)"
    for name in ("a.csv", "a.json"):
        result.save(tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert [x["parameter"] for x in rows] == ["'=SUM(A1)"] * 9 + ["$m_2$"] * 9
    for row, found in zip(
        rows[9:], [*result.methods.values(), *result.report["scan"]], strict=True
    ):
        assert all(float(row[key]) == found[key][1] for key in ("value", "lower", "upper"))
    assert json.loads(rows[9]["pieces"]) == result.methods["cowan"]["pieces"][1]
    assert [x["epsilon"] for x in rows[3:9]] == ["0.5", "", "", "", "0.2", "0.5"]
    assert json.loads((tmp_path / "a.json").read_text())["methods"] == result.methods


def test_no_text_in_csv_is_a_formula_and_no_number_becomes_text():
    texts = ["=1", "+1", "-1", "@a", " =1", "\t=1", "a\n=1", 'a",=1']
    (_, row) = csv.reader(csv_text("x", [[*texts, np.float64(-1.5), np.nan]]).splitlines())
    assert row == ["'=1", "'+1", "'-1", "'@a", "' =1", r"\t=1", r"a\n=1", 'a",=1', "-1.5", ""]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\input{x}", r"{\textbackslash}input\{x\}"),
        ("a & b_1 #2", r"a \& b\_1 \#2"),
        ("^^M", r"{\textasciicircum}{\textasciicircum}M"),
        ("J-PARC -- é", "J-PARC -{}-{} é"),
        ("S₈ 10⁻¹¹", r"S\ensuremath{_{8}} 10\ensuremath{^{-11}}"),
    ],
)
def test_latex_prints_text_as_typed(text, expected):
    assert escaped(text) == expected


def test_latex_sets_numbers_as_mathematics(tmp_path):
    two_pieces().save(tmp_path / "a.tex")
    text = (tmp_path / "a.tex").read_text("utf-8")
    assert (
        r"calibrated & $0.2^{+10.4}_{-0.8}$ & $2$ pieces: $-0.6$ to $1.2$; $8.8$ to $10.6$" in text
    )
    assert r"=1+1 & $-1 \times 10^{-12}$" in text
    assert "\n{}[bold]" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package(tmp_path):
    two_pieces().save(tmp_path / "a.tex")
    two_parameters().save(tmp_path / "b.tex")
    document = r"\documentclass{article}\begin{document}\input{a}\input{b}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_a_verbs_result_shows_its_rounded_value_and_its_status():
    numbers = np.array([6.6743e-11, 6.6741e-11, 6.6747e-11])
    pieces = np.array([numbers[1:], [np.nan, np.nan]])
    rows = dict(rows_of(dubio.Interval(*numbers, pieces, 0.0, np.int32(5))._repr_html_()))
    assert rows["mu, rounded"] == "(6.67430 +0.00040 -0.00020) × 10⁻¹¹"
    assert rows["pieces"] == "[[6.6741e-11, 6.6747e-11]]"
    assert rows["status"] == dubio.Status.IMPRECISE.explanation


def test_draws_show_as_their_median_and_central_interval():
    draws, none = {"<b>": np.linspace(0, 100, 1001)}, np.int32(0)
    rows = dict(rows_of(dubio.Samples(draws, 1.0, 900.0, none, none, None, None)._repr_html_()))
    assert rows["median['<b>'], rounded"] == "50 ± 34"


def test_a_batch_shows_its_first_rows_and_counts_every_failure():
    status = np.where(np.arange(1000) % 500 == 1, 3, 0)
    mean = np.where(status, np.nan, 2.0)
    html = dubio.WeightedMean(mean, mean / 10, mean, mean, status)._repr_html_()
    assert "2 of 1,000 not converged" in html
    assert [row[1] for row in rows_of(html)] == [
        "mean, rounded",
        "2.00 ± 0.20",
        "-",
        *["2.00 ± 0.20"] * 18,
    ]


def test_a_studys_results_show_as_tables():
    study = dubio.open_study(Path(__file__).parent / "format-1")
    assert rows_of(study._repr_html_())[1][:3] == ["0.5", "wilks", "68.27"]


def test_a_failed_write_keeps_the_earlier_file_and_a_good_one_keeps_its_link(tmp_path, monkeypatch):
    file, link = tmp_path / "a.csv", tmp_path / "link.csv"
    file.touch(0o600)
    link.symlink_to(file)
    write(link, "earlier")
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o600)

    def fill_the_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(dubio.InputError, match="No space left"):
        two_pieces().save(file)
    assert (file.read_text(), sorted(tmp_path.iterdir())) == ("earlier", [file, link])


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run `dubio combine data.csv` with a stored result, and return the settings that it got."""
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("value,error\n1,1\n")
    computed = []
    monkeypatch.setattr(
        run_combine, "combination_of", lambda *x: computed.append(x) or two_pieces()
    )
    for name in ("enable", "favour_compiling"):
        monkeypatch.setattr(run_combine.cache, name, lambda: None)
    return lambda *options: (CliRunner().invoke(app, ["combine", "data.csv", *options]), computed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--csv data.csv", "it is an input"),
        ("--csv ./folder.csv/../data.csv", "it is an input"),
        ("--latex soft.tex", "it is an input"),
        ("--report hard.html", "it is an input"),
        ("--csv folder.csv", "is not a file"),
        ("--plot missing/a.pdf", "its folder does not exist"),
        (f"--plot {'a' * 300}.pdf", "too long"),
        ("--plot a.jpg", "ends in .png"),
        ("--report a.pdf", "ends in .html"),
        ("--kind pulls", "needs --plot"),
        ("--plot a.pdf --kind pulls,pie", "'pie'"),
        ("--plot a.pdf --kind correlation", "needs --scan-correlation"),
    ],
)
def test_a_bad_output_is_refused_before_the_computation(command, options, message):
    Path("folder.csv").mkdir()
    Path("soft.tex").symlink_to("data.csv")
    Path("hard.html").hardlink_to("data.csv")
    done, computed = command(*options.split())
    assert isinstance(done.exception, dubio.InputError)
    assert message in str(done.exception)
    assert (computed, Path("data.csv").read_text()) == ([], "value,error\n1,1\n")


def test_a_file_that_the_input_names_is_an_input_too(tmp_path, monkeypatch):
    monkeypatch.setattr(run_combine.cache, "favour_compiling", lambda: None)
    (tmp_path / "matrix.csv").write_text("1 0.5\n0.5 1\n")
    (tmp_path / "data.yaml").write_text(
        "global: {n_meas: 2, n_syst: 0}\nsyst: []\ndata:\n  stat_cov_path: matrix.csv\n"
        "  measurements: [{label: a, central: 1}, {label: b, central: 2}]\n"
    )
    arguments = ["combine", str(tmp_path / "data.yaml"), "--csv", str(tmp_path / "matrix.csv")]
    assert "it is an input" in str(CliRunner().invoke(app, arguments).exception)


def test_one_failed_file_loses_neither_the_text_nor_the_other_files(command):
    options = "--plot a.svg --kind correlation --scan-correlation error=0 --csv a.csv --latex a.tex"
    done, _ = command(*options.split())  # the stored result has no such scan
    assert "needs a scan" in str(done.exception)
    assert done.stdout.startswith("(0.2 +10.4 -0.8)")
    assert sorted(x.name for x in Path().iterdir()) == ["a.csv", "a.tex", "data.csv"]


def test_a_plot_against_epsilon_brings_its_own_scan(command):
    _, ((_, settings, _),) = command("--plot", "a.png", "--kind", "epsilon")
    assert settings.scan_epsilon == [0, 0.1, 0.2, 0.3, 0.5, 0.7, 1]
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([[1, 2], [3, 4]], {}, "one dataset"),
        ([1, 2], {"labels": ["a"]}, "1 labels for 2"),
        ([1, 2], {"doubt": "total"}, "leave doubt out"),
        ([1, 2], {"epsilon": [0.1, 0.2]}, "one number"),
        ([1, 2], {"cl": 95}, "cl is 95"),
        ([1, 2], {"cl": [0.5, 0.9]}, "cl"),
        ([1, 2], {"seed": 1.5}, "seed is 1.5"),
        ([1, 2], {"scan_correlation": [0, 1]}, "name of a source"),
    ],
)
def test_combine_refuses_bad_settings(values, options, message):
    with pytest.raises(dubio.InputError, match=message):
        combine(dubio.independent(values, 1, dubio.ErrorOnError(1, 1)), **options)


@pytest.mark.slow
def test_python_gives_what_the_command_gives_for_a_file_and_for_a_model(tmp_path):
    file = tmp_path / "kaon.csv"
    file.write_text(CliRunner().invoke(app, ["examples", "kaon-mass"]).stdout, "utf-8")
    result = combine(file, scan_epsilon=[0.2])
    command = [sys.executable, "-m", "dubio", "combine", file, "--scan-epsilon", "0.2", "--json"]
    printed = json.loads(subprocess.check_output([*command, "--report", tmp_path / "a.html"]))
    from_model = combine(dubio.read(file), scan_epsilon=[0.2], labels="abcdef", unit="MeV").report
    for other in (printed, from_model):
        pairs = (
            (*result.methods.values(), *result.report["scan"]),
            (
                *other["methods"].values(),
                *other["scan"],
            ),
        )
        for ours, theirs in zip(*pairs, strict=True):
            for key in ("value", "lower", "upper"):
                assert ours[key] == pytest.approx(theirs[key], abs=1e-9)
    assert (from_model["measurements"][1]["label"], from_model["epsilon"]) == ("b", 0.5)
    assert "Denisov" in (tmp_path / "a.html").read_text("utf-8")
    with pytest.raises(dubio.InputError, match="it is an input"):
        result.save(file)
