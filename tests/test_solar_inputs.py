import numpy as np
import pytest

import dubio
from dubio import solar


@pytest.fixture
def edited(tmp_path):
    def read(name, change):
        solar.copy_inputs(tmp_path)
        text = (tmp_path / name).read_text("utf-8")
        assert change(text) != text
        (tmp_path / name).write_text(change(text), "utf-8", newline="")
        return solar.read_inputs(tmp_path)

    return read


def numbers(inputs):
    shifts = [x.shifts for x in inputs.systematics.values()]
    return np.array([inputs.values, inputs.stat, solar.predict(inputs, np.arange(12)), *shifts])


def reversed_rows(text):
    header, *rows = (line for line in text.splitlines() if not line.startswith("#"))
    return "\n".join([header, *rows[::-1]])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("recoil.csv", lambda x: "\ufeff" + x.replace(",", ";").replace(".", ",")),
        ("rates.csv", lambda x: x.replace("gallium", " Gallium ").replace("\n", "\r\n")),
        ("gallium.csv", reversed_rows),
        ("chlorine.csv", lambda x: x.replace("\n", "\r")),
        ("rates.csv", lambda x: x.replace("syst\n", "syst,checked\n").replace("3.9", "3.9,no")),
        ("boron-8.csv", lambda x: x + "0,0\n0.1,0\n"),
    ],
)
def test_a_table_as_users_save_it_gives_the_same_numbers(edited, name, change):
    np.testing.assert_array_equal(numbers(edited(name, change)), numbers(solar.read_inputs()))


def test_a_spectrum_reaches_its_closing_zero(edited):
    triangle = "energy,value\n" + "".join(f"{x},{min(x, 12 - x)}\n" for x in range(11))
    spectrum = edited("boron-8.csv", lambda _: triangle + "12,0\n30,0\n").sources["8B"].spectrum
    assert spectrum.shares[spectrum.energies > 10].sum() == pytest.approx(2 / 36, rel=0.02)


def test_a_source_without_exponents_is_independent(edited):
    factor = edited("solar.toml", lambda x: x.replace("exponents = { S11 = 0.14", "# ")).flux_factor
    np.testing.assert_allclose(factor @ factor[0], 1e-4 * np.eye(8)[0], atol=1e-15)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("rates.csv", "2.56", "2.5.6", r'rates.csv, line 6: "value" is .2\.5\.6'),
        ("rates.csv", "6.2,", "-6.2,", r'line 7: "stat" is .-6\.2.; give a positive error'),
        ("rates.csv", "SAGE,gallium", "SAGE,indium", "choose from chlorine, gallium"),
        ("rates.csv", "SAGE,", "GALLEX,", "line 8.*an earlier row has that label"),
        ("rates.csv", "SAGE,", "solar model,", "names another error"),
        ("rates.csv", ",syst", ",other", 'no column "syst"'),
        ("recoil.csv", "scale_percent", "scale", 'unknown column "energy_scale"'),
        ("recoil.csv", "7.0,7.5", "6.9,7.5", "line 9.*overlaps another"),
        ("recoil.csv", "14.0,20.0", "14.0,2.0", 'above "low"'),
        ("recoil.csv", ",2.8\n", ",2.8%\n", 'line 8: "normalisation_percent" is .2.8%'),
        ("recoil.csv", "0.4493", "44.93", "give the ratio"),
        ("recoil.csv", "5.17,7.00,4.08,2.8", "5.17", '"energy_scale_percent" is empty'),
        ("chlorine.csv", "18,228000\n20,305000\n", "", "ends at 16 MeV; extend it to 18.78"),
        ("chlorine.csv", "energy,value\n", "", "no header; put the line energy,value above"),
        ("chlorine.csv", "3,102", "2,102", "an earlier row has that energy"),
        ("gallium.csv", "0.6,43", "0.6,0", "give a positive number"),
        ("boron-8.csv", "16.0,", "16000,", "give it in MeV"),
        ("boron-8.csv", "0.1322", "0", "give a positive number"),
        ("solar.toml", "threshold = 0.233", "threshold = 0.023", "far above the threshold"),
        ("solar.toml", "threshold = 0.233", "threshold = 0.33", "begin above 0.33"),
        ("solar.toml", "0.897", "0.797", r'source 4 \("7Be"\).*a sum of 1'),
        ("solar.toml", "relative_error = 0.165", "relative_error = 16.5", '"8B".*relative_error'),
        ("solar.toml", "S17 = 1.00", "S71 = 1.00", r'"S71", which is not in \[model_errors\]'),
        ("solar.toml", 'name = "pep"', 'name = "pp"', 'two sources are named "pp"'),
        ("solar.toml", "lines = [1.445]", "", "exactly one of"),
        ("solar.toml", "0.2468", "-0.5", "a positive width"),
        ("solar.toml", '"rates.csv"', '"other.csv"', "other.csv: No such file"),
    ],
)
def test_malformed_inputs_get_a_message(edited, name, old, new, message):
    with pytest.raises(dubio.InputError, match=message):
        edited(name, lambda text: text.replace(old, new))


def test_copying_replaces_nothing(tmp_path):
    (tmp_path / "rates.csv").write_text("mine")
    with pytest.raises(dubio.InputError, match=r"rates\.csv exists already"):
        solar.copy_inputs(tmp_path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["mine"]
