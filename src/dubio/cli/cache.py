"""Keep traced and compiled code between runs, to save seconds. It holds none of the data."""

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax import export

from dubio.errors import InputError
from dubio.io.outputs import write
from dubio.numerics.batching import tuned_jit

# Tracing holds the interpreter. In turn, one job compiles while the next is traced.
_TRACING = threading.Lock()
_UNOPTIMISED = {"xla_backend_optimization_level": 0}


def favour_compiling() -> None:
    """Switch off passes that take a quarter of the compiling, and gain a short run little.

    XLA takes these from the environment alone, and only before it starts.
    """
    passes = ("loop_unrolling", "slp_vectorizer", "tiled_emitter")
    options = ",".join(f"xla_cpu_disable_{name}" for name in passes)
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"--xla_backend_extra_options={options} {flags}"


def enable() -> None:
    """Switch on float64, and JAX's cache: in the user's cache folder, unless it has one already."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if _folder() is None:
        with contextlib.suppress(OSError):  # a read-only home only makes each run slower
            folder = platformdirs.user_cache_dir("dubio", ensure_exists=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", folder)


def stored(function: Callable[..., Any], is_brief: bool = False) -> Callable[..., Any]:
    """Do as `jax.jit`, but store the trace too, as JAX does not. Brief code is not optimised."""
    jit: Any = functools.partial(jax.jit, compiler_options=_UNOPTIMISED) if is_brief else tuned_jit

    def call(*arguments: Any) -> Any:
        arrays, structure = jax.tree.flatten(arguments)

        def flat(*arrays: Any) -> Any:
            return function(*jax.tree.unflatten(structure, arrays))

        def run(trace: bytes | bytearray) -> Any:
            return jit(export.deserialize(bytearray(trace)).call)(*arrays)

        name = f"{function.__name__}-{_fingerprint(arrays, structure)}.trace"
        folder = _folder()
        if folder and (folder / name).exists():
            with contextlib.suppress(Exception):  # a damaged file is written anew
                return run((folder / name).read_bytes())
        with _TRACING:
            content = export.export(jax.jit(flat))(*arrays).serialize()
        if folder:
            with contextlib.suppress(InputError):  # a full disk only makes the next run slower
                write(folder / name, bytes(content))
        return run(content)

    return call


def _folder() -> Path | None:
    folder = jax.config.values["jax_compilation_cache_dir"]
    return Path(folder) if folder else None


def _fingerprint(arrays: list[Any], structure: Any) -> str:
    """Return a digest of everything that a trace depends on."""
    settings = {name: x for name, x in jax.config.values.items() if "log" not in name}
    facts = (jax.__version__, jax.default_backend(), [jax.typeof(x) for x in arrays], settings)
    digest = hashlib.sha256(repr((facts, structure)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:32]
