"""Several devices, on virtual CPU ones, which need a process of their own."""

import subprocess
import sys

import numpy as np
import pytest
from reference import model

import dubio
from dubio.numerics import batching

SCRIPT = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
import numpy as np
import dubio
from dubio.numerics import batching
from dubio.study.config import Study
from dubio.study.run import run_study

law = dubio.ErrorOnError.from_epsilon(0.5)
plain = dubio.independent(np.zeros(3), [1, 2, 3], law)
sourced = dubio.correlated(np.zeros(2), np.eye(2), [dubio.Source("s", [1, 2], 0.5, law)])
study = Study(errors=[1.0, 2.0, 3.0], methods="wilks", toys=50_000, shard_toys=10_000, widths=0)

used, compiled = set(), batching._compiled_blocks()

def watched(*arguments):
    result = compiled(*arguments)
    used.update(jax.tree.leaves(result)[0].devices())
    return result

batching._compiled_blocks = lambda: watched
for compute in (
    lambda: dubio.toy_likelihood_ratios(1, plain, 0.0, 300_001).tolist(),
    lambda: dubio.simulate(1, sourced, 0.0, 2001).values.tolist(),
    lambda: run_study(study).report(),
):
    used.clear()
    with jax.default_device(jax.devices()[1]):
        alone = compute()
    assert used == {jax.devices()[1]}
    assert compute() == alone
    assert used == set(jax.devices())
"""


def test_two_devices_share_the_work_and_change_no_result():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.usefixtures("x64")
def test_results_that_stay_on_an_accelerator_are_the_same(monkeypatch):
    def ratios():
        return dubio.toy_likelihood_ratios(1, model([0.0], [2.0], 0.5), 0.0, 600_001)

    through_the_host = ratios()
    monkeypatch.setattr(batching, "on_cpu", lambda: False)
    assert np.array_equal(ratios(), through_the_host)
