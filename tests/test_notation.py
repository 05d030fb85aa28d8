import contextlib
from decimal import Decimal

import pytest
import sciform
from hypothesis import given, settings
from hypothesis import strategies as st

from dubio import InputError
from dubio.io.notation import has_errors, is_quantity, parse_errors, parse_quantity

quick = settings(max_examples=300, deadline=None, derandomize=True, database=None)


def parsed(text):
    value, errors, _ = parse_quantity(text)
    return value, *(x.plus if x.plus == x.minus else (x.plus, x.minus) for x in errors)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("123", (123,)),
        ("1.234(56)", (1.234, 0.056)),
        ("1.234 (0.056)", (1.234, 0.056)),
        ("1200(30)", (1200, 30)),
        ("877.75(28)(22)", (877.75, 0.28, 0.22)),
        ("11659208.0(5.4)(3.3)e-10", (11659208.0e-10, 5.4e-10, 3.3e-10)),
        ("11 659 208.0(1.2)(7)", (11659208.0, 1.2, 0.7)),
        ("6.674 30(15) × 10⁻¹¹", (6.6743e-11, 0.00015e-11)),
        ("6.67430e-11(15)", (6.6743e-11, 0.00015e-11)),
        ("1.23(+5/-12)", (1.23, (0.05, 0.12))),
        ("877.82 +-0.22 +0.20-0.17", (877.82, 0.22, (0.20, 0.17))),
        ("877.82 −0.17 +0.20", (877.82, (0.20, 0.17))),
        ("877.75(28) +0.22 -0.16", (877.75, 0.28, (0.22, 0.16))),
        ("80433.5 ± 6.4 ± 6.9", (80433.5, 6.4, 6.9)),
        ("80433.5+/-6.4(stat.)+/-6.9(syst.) MeV", (80433.5, 6.4, 6.9)),
        (r"$10^{+2}_{-1} \pm 3_{\mathrm{syst}}$", (10, (2, 1), 3)),
        (r"(−1.2 \pm 0.3) \times 10^{-5}", (-1.2e-5, 0.3e-5)),
        ("1.2e-5 ± 3e-6", (1.2e-5, 3e-6)),
        ("1.00012 ± 3e-05", (1.00012, 3e-5)),
        ("-200 ± 2.5%", (-200, 5)),
        ("(200 +5% -2%)e3", (2e5, (1e4, 4e3))),
        ("(63.6 ± 0.1)%", (63.6, 0.1)),
        ("１.５ ± 1.0D-1", (1.5, 0.1)),
    ],
)
def test_notations(text, meant):
    assert parsed(text) == meant


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.2 ± 0.3e-5", "may or may not apply to the value"),
        ("1.2 ± 3e5", "may or may not apply to the value"),
        ("16.65 ± 2.30 × 10^-1", "may or may not apply to the value"),
        ("1.2 +0.3 -0.2e-5", "may or may not apply to the value"),
        ("1.2e3(4)e5", "power of ten is unclear"),
        ("12.34(5.6)", "may or may not count in the last digit"),
        ("877.75(28)^{+22}_{-16}", "mixes errors"),
        ("63.6 ± 0.1%", "may be its unit"),
        ("(4 ± 2%)%", "percentage of a percentage"),
        ("10 +1 -2%", "only one side"),
        ("1.2 ± 0.3 (GeV)", "no known kind of error"),
    ],
)
def test_what_is_unclear_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_quantity(text)


@pytest.mark.parametrize(
    "text",
    [
        *("nan", "1e999", "<5", "~5", "1.2–1.5", "1.2 +0.3", "1.23²", "5k", "(1.2)", "1.2 ± −0.3"),
        *("1.2 0.3", "10^-5", "1 ± 2 (k=2)", "1 ± 2 at 95% CL", "1.2.3", "1/2", "2021-03-04"),
        *("1.2(3", "4% ± 1%", "1.234_{567}"),
    ],
)
def test_what_is_no_value_is_refused(text):
    with pytest.raises(InputError, match="give a finite number"):
        parse_quantity(text)


@quick
@given(
    value=st.integers(-(10**12), 10**12),
    errors=st.lists(st.tuples(*[st.integers(1, 9999)] * 2), min_size=1, max_size=3),
    decimals=st.integers(0, 9),
    power=st.integers(-200, 200),
    form=st.sampled_from(
        [
            ("{value}{errors}e{power}", "({up})", "(+{up}/-{down})"),
            ("{value}{errors} × 10^{power}", "({plus})", "(+{plus},-{minus})"),
            ("({value}{errors})E{power}", " ± {plus}", " +{plus} −{minus}"),
            ("({value}{errors}) x 10^{{{power}}}", "+-{plus}", "^{{+{plus}}}_{{-{minus}}}"),
            ("{value}e{power}{errors}", "+/-{plus}e{power}", " -{minus}e{power} +{plus}e{power}"),
        ]
    ),
    is_symmetric=st.booleans(),
)
def test_a_printed_value_parses_to_itself(value, errors, decimals, power, form, is_symmetric):
    def printed(whole):
        return f"{Decimal(whole).scaleb(-decimals):f}"

    errors = [(up, up if is_symmetric else down) for up, down in errors]
    terms = "".join(
        form[2 - is_symmetric].format(
            up=up, down=down, plus=printed(up), minus=printed(down), power=power
        )
        for up, down in errors
    )
    found = parse_quantity(form[0].format(value=printed(value), errors=terms, power=power))
    meant = [float(f"{x}e{power - decimals}") for x in (value, *sum(errors, ()))]
    assert [found.value, *(x for error in found.errors for x in error[:2])] == meant


@quick
@given(
    value=st.integers(-(10**7), 10**7),
    error=st.integers(10, 99),
    power=st.integers(-30, 30),
    options=st.fixed_dictionaries(
        {
            "exp_mode": st.sampled_from(["fixed_point", "scientific", "engineering"]),
            "paren_uncertainty": st.booleans(),
            "paren_uncertainty_trim": st.booleans(),
            "superscript": st.booleans(),
            "pm_whitespace": st.booleans(),
        }
    ),
)
def test_another_librarys_printing_parses_to_itself(value, error, power, options):
    value, error = Decimal(value).scaleb(power), Decimal(error).scaleb(power)
    text = sciform.Formatter(round_mode="sig_fig", ndigits=2, **options)(value, error)
    assert parsed(str(text)) == (float(value), float(error))


@quick
@given(st.lists(st.sampled_from([*"0123456789.,()+-±%e× ^{}_", "10", "stat", "e999"])).map("".join))
def test_any_text_gives_finite_numbers_or_a_message(text):
    with contextlib.suppress(InputError):
        parse_errors(text, 1.0)
    with contextlib.suppress(InputError):
        value, errors, _ = parse_quantity(text)
        assert abs(value) < float("inf")
        assert all(0 <= x < float("inf") for error in errors for x in error[:2])
        assert is_quantity(text)
        assert has_errors(text) == bool(errors)
