"""Time the reading of long tables at two sizes, beside pandas, which checks nothing."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import seconds

from dubio.io.grouped import read_grouped

FORMS = {
    "CSV": ("group,label,value,stat,syst", "g{},m{},{:.3f},0.025,0.050", ","),
    "spaced columns": ("group label value stat syst", "g{} m{} {:.3f} 0.025 0.050", r"\s+"),
    "CSV with 1.234(25)(50)": ("group,label,value", "g{},m{},{:.3f}(25)(50)", ","),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.txt")
        for name, (header, row, delimiter) in FORMS.items():
            for size in (30_000, 300_000):
                values = np.random.default_rng(1).normal(100, 1, size)
                lines = [row.format(i // 10, i, value) for i, value in enumerate(values)]
                path.write_text("\n".join([header, *lines]))
                ours = seconds(lambda: len(read_grouped(path).values))
                theirs = seconds(functools.partial(pd.read_csv, path, sep=delimiter))
                print(f"{name:24} {size:8,} rows  dubio {ours:6.2f} s  pandas {theirs:6.2f} s")


if __name__ == "__main__":
    main()
