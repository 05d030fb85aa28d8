import os
from pathlib import Path

import hypothesis
import jax
import pytest

from dubio.cli.cache import favour_compiling

jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="add the slow tests; compile as users do")


def pytest_configure(config):
    """Compiling takes most of a quick run, and these flags halve it."""
    if not config.option.long:
        favour_compiling()
        if jax.__version_info__ < (0, 11):
            flags = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"
            os.environ["XLA_FLAGS"] += f" {flags}"


def pytest_collection_modifyitems(config, items):
    if not config.option.long:
        slow = [x for x in items if x.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [x for x in items if not x.get_closest_marker("slow")]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keep the commands that the tests start out of the user's cache folder."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _room_to_compile():
    """Linux allows 65,530 memory maps, each compiled loop takes some, and XLA crashes beyond."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
