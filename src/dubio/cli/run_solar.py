"""What `dubio solar` does: read, sample, print and draw."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dubio import solar
from dubio.cli import cache
from dubio.cli.commands import listed_numbers, print_report, progress_console
from dubio.errors import InputError, Status
from dubio.model.checks import require_choice, require_probability
from dubio.report import figures
from dubio.report.solar import solar_text
from dubio.report.solar_plots import bands_figure, sensitivity_figure
from dubio.report.text import printable
from dubio.sampling.chains import Samples
from dubio.solar.forward import CONVERSIONS
from dubio.solar.posterior import ENERGIES, MAX_ENERGIES, require_epsilon, require_tails
from dubio.solar.series import checked_energies
from dubio.solar.summary import PRIOR, summary_of


def copy(folder: str) -> None:
    names = ", ".join(path.name for path in solar.copy_inputs(folder))
    print(f"Wrote {names}.")
    print(printable(f"Edit them, and run: dubio solar --inputs {shlex.quote(folder)}"))


def analyse(
    source: str | None,
    conversion: str,
    epsilon: float,
    listed: str | None,
    cl: float,
    draws: int | None,
    seed: int,
    bands: str | None,
    sensitivity: str | None,
    as_json: bool,
) -> None:
    require_choice("--conversion", conversion, (*CONVERSIONS, "both"))
    require_probability("--cl", np.asarray(cl))
    require_tails(cl, draws)
    require_epsilon(epsilon, "--epsilon")
    energies = listed_numbers("--energies", listed, MAX_ENERGIES) or list(ENERGIES)
    checked_energies(energies, "--energies")
    figures.require_picture(bands)
    figures.require_picture(sensitivity)
    if bands and sensitivity and os.path.realpath(bands) == os.path.realpath(sensitivity):
        raise InputError("--plot and --plot-sensitivity name one file; give each its own")
    inputs = solar.read_inputs(source)
    cache.enable()

    def drawn(case: str) -> Samples:
        if case == PRIOR:
            return solar.sample_prior(seed, energies=energies, draws=draws)
        return solar.sample(
            seed, inputs, conversion=case, epsilon=epsilon, energies=energies, draws=draws
        )

    cases = [*(CONVERSIONS if conversion == "both" else [conversion]), PRIOR]
    console = progress_console()
    with console.status("Sampling."), ThreadPoolExecutor(len(cases)) as pool:
        samples = dict(zip(cases, pool.map(drawn, cases), strict=True))
    for case, found in samples.items():
        _require_mixing(case, Status(int(found.status)), draws)
    settings = {"source": source, "epsilon": epsilon, "seed": seed}
    report = settings | summary_of(inputs, samples, energies, cl)
    print_report(report, as_json, solar_text)
    if bands is not None:
        figures.save(bands_figure(report), bands)
    if sensitivity is not None:
        figures.save(sensitivity_figure(inputs), sensitivity)


def _require_mixing(case: str, status: Status, draws: int | None) -> None:
    if status == Status.STEP_LIMIT:
        remedy = "check the inputs' units, or lower --epsilon" if draws is None else "raise --draws"
        raise InputError(f"the {case} chains disagree, with R-hat above 1.05; {remedy}")
    if status not in (Status.CONVERGED, Status.IMPRECISE):
        raise InputError(f"the {case} chains failed: {status.explanation}")
