import pytest

from dubio.report.rounding import common_exponent, with_errors, with_two_digits
from dubio.report.text import plain


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((0.827, 0.119, 0.119), "0.83 ± 0.12"),
        ((0.827, 0.367, 0.367), "0.8 ± 0.4"),
        ((0.827, 0.354, 0.354), "0.83 ± 0.35"),
        ((0.827, 0.0949, 0.0949), "0.83 ± 0.09"),
        ((0.827, 0.0951, 0.0951), "0.83 ± 0.10"),
        ((348.03, 29.8, 48.0), "348 +48 -30"),
        ((10968.2, 7.1, 53.3), "10968 +53 -7"),
        ((5.0, 0.96, 12.34), "5.0 +12.3 -1.0"),
        ((878.34745, 0.41282, 0.43574), "878.3 ± 0.4"),
        ((80365.43, 410, 410), "80400 ± 400"),
        ((-0.001, 0.5, 0.5), "0.0 ± 0.5"),
        ((6.6743e-11, 1.5e-15, 1.5e-15, -11), "6.67430 ± 0.00015"),
    ],
)
def test_pdg_rounding(numbers, expected):
    assert with_errors(*numbers) == expected


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((493.64, 0.054, 0.054), "493.640 ± 0.054"),
        ((493.696, 0.007, 0.007), "493.696 ± 0.007"),
        ((877.82, 0.28, 0.3), "877.82 +0.30 -0.28"),
        ((80400, 400, 400), "80400 ± 400"),
        ((6.6743e-11, 1.5e-15, 1.5e-15, -11), "6.67430 ± 0.00015"),
        ((1810.5, 0, 0), "1810.5"),
    ],
)
def test_an_input_keeps_its_quoted_digits_and_gains_none(numbers, expected):
    assert with_two_digits(*numbers) == expected


def test_only_awkward_magnitudes_get_a_power_of_ten():
    cases = [(493.66, 0.02), (80365, 12), (6.67e-11, 1e-15), (3e9, 2e7)]
    assert [common_exponent(*case) for case in cases] == [0, 0, -11, 9]


def test_terminal_codes_are_shown_and_not_sent():
    assert plain("a\x1b[31m\n[bold]").plain == r"a\x1b[31m\n[bold]"
