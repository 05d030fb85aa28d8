"""The coverage of each cross-section method at 90%. Arguments: the ε to try."""

import sys

import numpy as np
from timing import print_header, print_row

import dubio
from dubio import counting
from dubio.counting.covering import coverages

METHODS = ("toys", "profile", "flat", "jeffreys")
DESIGNS = [
    ({"background": 3, "background_error": 0.3, "efficiency_error": 0.05}, [0.5, 2.65, 8]),
    ({"background": 3, "background_error": 2}, [0.5, 2, 8]),
    ({"efficiency_error": 0.3, "luminosity_error": 0.1}, [2.5, 10, 1000]),
    ({"background": 400, "background_error": 100}, [20, 100, 500]),
    ({"background": 1e6, "background_error": 2e3, "luminosity_error": 0.02}, [1e3, 1e4, 1e5]),
]

print_header("ε", *(f"{x}: {kind}" for x in METHODS for kind in ("interval", "limit")))
for epsilon in map(float, sys.argv[1:] or (0, 0.3, 0.5, 1)):
    law, cells = dubio.ErrorOnError.from_epsilon(epsilon), []
    for method in METHODS:
        found = [
            coverages(
                counting.experiment(0, **x, eoe=law), at, 0.9, method, (False, True), 4000, key
            )
            for key, (x, at) in enumerate(DESIGNS)
        ]
        for side in zip(*found, strict=True):
            percent = 100 * np.array([x.probability for x in side])
            cells.append(f"{percent.min():.1f} to {percent.max():.1f}")
    print_row(epsilon, *cells)
