import copy
import itertools
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats
from stored_reports import shown_labels, two_parameters, two_pieces

import dubio
from dubio import plots
from dubio.bayes.marginals import marginal_density
from dubio.cli.densities import densities
from dubio.combining.result import Combination
from dubio.plots.layout import densities_figure
from dubio.report.figures import literal, rendered


@pytest.fixture
def ax():
    return Figure().add_subplot()


def drawn_texts(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        root = ElementTree.fromstring(rendered(figure, ".svg"))
    return ["".join(x.itertext()) for x in root.iterfind(".//{*}text")]


def spans(ax):
    return [[x.get_x(), x.get_x() + x.get_width()] for x in ax.patches]


def test_measurements_lie_at_their_values_under_each_piece_of_the_interval(ax):
    result = two_pieces()
    assert plots.measurements(result, ax, methods=["cowan", "wilks"]) is ax
    (bars,) = ax.containers[0].lines[2]
    expected = [[x - 1e-11, x + 1e-11] for x in result.model.values]
    np.testing.assert_allclose(np.array(bars.get_segments())[..., 0], expected, atol=1e-25)
    np.testing.assert_allclose(spans(ax), result.methods["cowan"]["pieces"])
    wilks = np.array(ax.collections[-1].get_segments())[..., 0]
    np.testing.assert_allclose(wilks, result.methods["wilks"]["pieces"])
    assert {"μ (10⁻¹¹)", "10.0", "10.2 ± 1.0", "2 pieces"} <= set(drawn_texts(ax.figure))


@pytest.mark.parametrize("kind", ["measurements", "impacts", "pulls"])
def test_labels_are_drawn_as_typed_even_where_the_user_has_switched_tex_on(kind):
    result = two_pieces()
    with matplotlib.rc_context({"text.usetex": True}):
        assert set(shown_labels(result)) <= set(drawn_texts(result.figure(kind)))


def test_each_parameter_shows_only_its_own_measurements(ax):
    result = two_parameters()
    figure = result.figure()
    rows = [[x.get_text() for x in panel.get_yticklabels()] for panel in figure.axes]
    assert (rows[0][:3], rows[1][:2]) == (["A", "A'", rows[1][1]], ["B", "Cowan, calibrated"])
    assert rows[2] == ["A", "A'", "B", "B − A"]
    assert {"$m_2$ (GeV/$c^2$)", "Two <i>masses</i> $x$"} <= set(drawn_texts(figure))
    plots.measurements(result, ax, parameter="$m_2$")
    np.testing.assert_allclose(spans(ax), result.methods["cowan"]["pieces"][1])


def test_sixty_long_labels_fit_a_page_and_stay_distinct_and_apart():
    result = two_pieces()
    rows = itertools.islice(itertools.cycle(result.report["measurements"]), 60)
    rows = [x | {"label": f"{'A long name of a group, ' * 5}run {i}"} for i, x in enumerate(rows)]
    figure = Combination(result.report | {"measurements": rows}, result.model).figure()
    figure.draw_without_rendering()
    labels = figure.axes[0].get_yticklabels()
    boxes = [x.get_window_extent() for x in labels]
    assert len({x.get_text() for x in labels}) == 64
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    assert min(x.x0 for x in boxes) >= 0
    assert figure.get_figheight() < 11


def test_a_label_is_shortened_in_the_middle():
    assert literal("start " + "x" * 10**6 + " end", 18, 1) == "start xxxxx…xx end"


def test_a_very_precise_result_has_its_shared_digits_in_the_label(ax):
    result = two_pieces()
    report = copy.deepcopy(result.report)
    for entry in (*report["methods"].values(), *report["measurements"]):
        for key in entry.keys() & {"value", "lower", "upper", "pieces"}:
            entry[key] = (np.array(entry[key]) + 0.001159652).tolist()
    plots.measurements(Combination(report, result.model), ax)
    assert {"μ − 0.001159652 (10⁻¹¹)", "10.0", "10.2 ± 1.0"} <= set(drawn_texts(ax.figure))


def test_the_curves_are_those_of_a_product_of_students_laws():
    result = two_pieces()
    likelihood, posterior = result.figure("likelihood", "posterior").axes

    def product(mu):  # in units of the errors; ε = 0.5 gives two degrees of freedom
        return np.prod([stats.t.pdf(mu - 1e11 * y, 2) for y in result.model.values], 0)

    mu, q = likelihood.lines[0].get_data()
    best = product(1e11 * result.methods["cowan"]["value"])
    np.testing.assert_allclose(q, 2 * np.log(best / product(1e11 * mu)), atol=1e-8)
    mu, density = posterior.lines[0].get_data()
    total = integrate.quad(product, -200, 200, points=[0, 10], epsabs=0)[0]
    np.testing.assert_allclose(density, 1e11 * product(1e11 * mu) / total, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("is_sampled", [False, True])
def test_the_density_with_known_errors_is_a_product_of_convolutions(is_sampled):
    values, points = np.array([0.0, 1.0, 6.0]), np.linspace(-2, 6, 9)
    law = dubio.ErrorOnError.from_epsilon(0.5)
    model = dubio.independent(values, 1.0, law, stat=0.5)
    evidence = float(dubio.posterior(model).log_evidence)
    if is_sampled:
        source = dubio.Source("syst", np.ones(3), "none", law, per_measurement=True)
        model = dubio.correlated(values, 0.25 * np.eye(3), [source])
    noise, weights = np.polynomial.hermite_e.hermegauss(80)

    def product(mu):
        residuals = np.subtract.outer(np.subtract.outer(mu, values), 0.5 * noise)
        return np.prod(stats.t.pdf(residuals, 2) @ weights, -1)

    expected = product(points) / integrate.quad(product, -300, 300, points=values)[0]
    found = np.array([marginal_density(model, points, 0, evidence, seed) for seed in range(30)])
    noise = 4 * stats.sem(found) * is_sampled
    np.testing.assert_array_less(np.abs(found.mean(0) - expected), noise + 1e-4 * expected)


def test_the_scan_has_a_bar_for_each_piece_and_a_band_only_between_whole_intervals(ax):
    result = two_pieces()
    band, bars = plots.epsilon(result, ax).collections
    expected = [[[x["epsilon"], y] for y in p] for x in result.report["scan"] for p in x["pieces"]]
    np.testing.assert_allclose(bars.get_segments(), expected)
    reaches = [sorted(set(path.vertices[:, 0])) for path in band.get_paths()]
    assert [x for x in reaches if len(x) > 1] == [[0, 0.1]]


@pytest.mark.parametrize(("result", "index"), [(two_pieces, None), (two_parameters, 1)])
def test_the_impacts_of_whole_errors_add_in_quadrature_to_their_source(ax, result, index):
    result = result()
    sizes = [x.get_width() for x in plots.impacts(result, ax, parameter=index).patches]
    assert sizes == sorted(sizes, reverse=True)
    total = np.ravel(result.report["sources"][0]["impact"])[index or 0]
    np.testing.assert_allclose(np.linalg.norm(sizes), total, rtol=1e-9)


def test_the_smallest_of_many_sources_are_summed_with_their_signs(ax):
    result = two_pieces()
    sizes = [*range(100, 130), 12, -4, 4, 5]
    sources = [{"name": str(x), "impact": x, "fitted_inflation": None} for x in sizes]
    plots.impacts(Combination(result.report | {"sources": sources}, result.model), ax)
    assert ax.get_yticklabels()[-1].get_text() == "4 others"
    assert ax.patches[-1].get_width() == pytest.approx(13)


def test_figure_1_has_the_gamma_densities():
    omega, ratio = densities_figure([0.2, 0.5, 1]).axes
    laws = [(1.2945, 0.5891), (6.25, 6.25), (1, 1), (0.25, 0.25)]
    for (k, rate), left, right in zip(laws, omega.lines, ratio.lines, strict=True):
        x, law = left.get_xdata(), stats.gamma(k, scale=1 / rate)
        np.testing.assert_allclose(left.get_ydata(), law.pdf(x), atol=2e-4)
        np.testing.assert_allclose(right.get_ydata(), 2 * law.pdf(x**-2) / x**3, atol=2e-4)
    assert [x.get_linestyle() for x in omega.lines] == ["-", "--", ":", "-."]


def test_figure_1_comes_from_the_command_line(tmp_path):
    densities(str(tmp_path / "a.svg"), epsilon="0.3")
    assert "Cowan, ε = 0.3" in (tmp_path / "a.svg").read_text("utf-8")


def test_coverage_comes_from_a_study(ax):
    study = dubio.open_study(Path(__file__).parent / "format-1")
    (point,) = plots.coverage(study, ax).containers[0].lines[0].get_xydata()
    assert point.tolist() == [0.5, study.results[0]["coverage"]]
    with pytest.raises(dubio.InputError, match=r"choose from the study's 0\.6827"):
        plots.coverage(study, ax, cl=0.9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ax: plots.measurements(two_parameters(), ax), "choose from m1"),
        (lambda ax: plots.impacts(two_pieces(), ax, parameter="m"), "only one"),
        (lambda ax: plots.measurements(two_pieces(), ax, methods=["toys"]), "cowan"),
        (lambda ax: plots.correlation(two_pieces(), ax), "scan_correlation"),
        (lambda ax: plots.pulls(two_pieces().model, ax), "what dubio.combine returns"),
        (lambda ax: plots.coverage(two_pieces(), ax), "what dubio.open_study returns"),
        (lambda ax: plots.ratio_density(ax, epsilons=[0]), "positive ε"),
        (lambda ax: two_pieces().figure("forest"), "measurements"),
    ],
)
def test_what_cannot_be_drawn_is_refused(ax, call, message):
    with pytest.raises(dubio.InputError, match=message):
        call(ax)


def test_a_figure_leaves_the_users_settings_alone_and_repeats_to_the_byte():
    before = matplotlib.rcParams.copy()
    first, second = (rendered(two_pieces().figure("pulls"), ".pdf") for _ in range(2))
    assert first == second
    assert b"/Type3" not in first
    assert matplotlib.rcParams.copy() == before
