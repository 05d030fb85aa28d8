"""Run a kernel over a batch, block by block, on all cores and devices.

Blocks keep a kernel's work in the cache. Each core gets compiled calls of its own, which is several
times faster than XLA's threading of small blocks. All calls have one of two shapes, so a new batch
size compiles nothing, and the split never depends on the number of cores. Several devices
each take one such call, through JAX's sharding.
"""

import contextlib
import contextvars
import functools
import math
import os
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dubio.numerics.derivatives import undefined_where_nan
from dubio.numerics.precision import Array, deliver, float64_scope, is_traced, namespace

Kernel = Callable[..., Any]

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # Our threads already fill the cores, and hoisting out of nested loops only slows compiling.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,while-loop-invariant-code-motion",
}
_CALLS_KEPT_ON_DEVICE = 64  # the results of more calls are gathered in the host's memory
_allowed_cores: contextvars.ContextVar[int | None] = contextvars.ContextVar("cores", default=None)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def devices() -> list[Any]:
    """Return the local devices, or only the one that `jax.default_device` has chosen."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


@contextlib.contextmanager
def confined(cores: int, device: Any) -> Iterator[None]:
    """Give this thread's batches only so many cores and one device, as others are busy too."""
    token = _allowed_cores.set(cores)
    try:
        with jax.default_device(device):
            yield
    finally:
        _allowed_cores.reset(token)


def rows_within(budget: int, cost: int) -> int:
    """Return the largest power of two of rows, at least 1, whose total cost is within a budget."""
    return 1 << max((budget // cost).bit_length() - 1, 0)


def blocks_in_a_call(size: int) -> int:
    """Short blocks share a call's overhead. Long ones do not, as a call is padded to its length."""
    return 16 if size <= 64 else 1


def over_batch(
    kernel: Kernel,
    batch: tuple[int, ...],
    rows: tuple[Any, ...],
    *,
    block: int,
    blocks_per_call: int = 1,
    shared: Any = None,
    **options: Hashable,
) -> Any:
    """Apply `kernel(*rows, **options)` to blocks of rows.

    Every leaf of `rows` and of the result starts with the axes `batch`. The kernel sees and returns
    one leading axis in their place, of length `block` at most. Any arrays that are `shared` by all
    rows go to it whole, under that name.
    """
    count = math.prod(batch)
    settings, is_concrete = tuple(options.items()), not is_traced(rows, shared)
    if is_concrete and count == 1:
        return _one_row(kernel, settings, shared, rows, batch)
    xp = namespace(rows)
    rows = jax.tree.map(lambda x: xp.asarray(x).reshape(count, *x.shape[len(batch) :]), rows)

    def unflatten(result: Any) -> Any:
        return jax.tree.map(lambda x: x[:count].reshape((*batch, *x.shape[1:])), result)

    if not is_concrete:
        block = min(block, count)
        padded = _padded(rows, 0, -(-count // block) * block)
        result = _traced_blocks(kernel, block, settings, shared, padded)
        return unflatten(undefined_where_nan(result, padded, shared))
    per_call, usable = block * blocks_per_call, devices()
    program = functools.partial(_compiled_blocks(), kernel, block, settings)
    call = functools.partial(program, shared)
    if count > per_call and len(usable) > 1:
        call, per_call = (
            functools.partial(_sharded, program, usable, shared),
            per_call * len(usable),
        )
    return deliver(unflatten(_in_threads(call, rows, count, per_call)))


def each_row(kernel: Kernel) -> Kernel:
    """Turn a kernel for one row into one for a block: a loop on the CPU, vmap elsewhere."""

    @functools.wraps(kernel)
    def block_kernel(*rows: Any, **options: Hashable) -> Any:
        def one(row: tuple[Any, ...]) -> Any:
            return kernel(*row, **options)

        if len(jax.tree.leaves(rows)[0]) == 1:
            return _loop(one, rows)
        return lax.map(one, rows) if on_cpu() else jax.vmap(one)(rows)

    return block_kernel


def _loop(function: Kernel, items: Any) -> Any:
    """Do as `lax.map`, but compile no loop around a single item."""
    if len(jax.tree.leaves(items)[0]) > 1:
        return lax.map(function, items)
    return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], items)))


def _blocks(kernel: Kernel, block: int, settings: tuple[Any, ...], shared: Any, rows: Any) -> Any:
    options = dict(settings) | ({} if shared is None else {"shared": shared})
    blocks = jax.tree.map(lambda x: jnp.reshape(x, (len(x) // block, block, *x.shape[1:])), rows)
    result = _loop(lambda arguments: kernel(*arguments, **options), blocks)
    return jax.tree.map(lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]), result)


_traced_blocks = jax.jit(_blocks, static_argnums=(0, 1, 2))


@functools.cache
def _compiled_blocks() -> Kernel:
    return tuned_jit(_blocks, static_argnums=(0, 1, 2))


def _row(kernel: Kernel, settings: tuple[Any, ...], shared: Any, row: Any) -> Any:
    result = _blocks(kernel, 1, settings, shared, jax.tree.map(lambda x: x[None], row))
    return jax.tree.map(lambda x: x[0], result)


@functools.cache
def _compiled_row() -> Kernel:
    return tuned_jit(_row, static_argnums=(0, 1))


def _one_row(
    kernel: Kernel, settings: tuple[Any, ...], shared: Any, rows: Any, batch: tuple[int, ...]
) -> Any:
    """A single dataset takes microseconds, so this path does the least that it can in Python."""
    row = jax.tree.map(lambda x: np.asarray(x).reshape(x.shape[len(batch) :]), rows)
    with float64_scope():
        result = _compiled_row()(kernel, settings, shared, row)
    if batch:
        return deliver(jax.tree.map(lambda x: np.asarray(x).reshape(batch + x.shape), result))
    return jax.block_until_ready(result) if jax.enable_x64.value else deliver(result)


def _sharded(program: Kernel, usable: list[Any], shared: Any, rows: Any) -> Any:
    """Shard the rows, and run on each device the very program that it would run alone.

    `shard_map` would compile another one, and XLA cannot partition the variates' `mulhi`.
    """
    mesh = Mesh(np.array(usable), ("rows",))
    split, whole = NamedSharding(mesh, PartitionSpec("rows")), NamedSharding(mesh, PartitionSpec())
    placed = jax.device_put(shared, whole), jax.device_put(rows, split)
    pieces = [
        program(*jax.tree.map(lambda x, index=index: x.addressable_shards[index].data, placed))
        for index in range(len(usable))
    ]

    def joined(*own: Array) -> Array:
        shape = (len(own) * len(own[0]), *own[0].shape[1:])
        own = tuple(map(jax.device_put, own, usable))  # a constant result is on the first
        return jax.make_array_from_single_device_arrays(shape, split, own)

    return jax.tree.map(joined, *pieces)


def tuned_jit(function: Kernel, **arguments: Any) -> Kernel:
    """Do as `jax.jit`, with compiler options, which only a top-level call takes."""
    return jax.jit(function, compiler_options=_CPU_OPTIONS if on_cpu() else None, **arguments)


def _padded(rows: Any, start: int, size: int) -> Any:
    """Return `size` rows from `start`, repeating the last one where they run out."""

    def take(x: Array) -> Array:
        x = x[start : start + size]
        xp = namespace(x)
        if len(x) < size:
            return xp.concatenate([x, xp.repeat(x[-1:], size - len(x), 0)])
        return np.ascontiguousarray(x) if xp is np else x  # JAX copies a broadcast one slowly

    return jax.tree.map(take, rows)


def _in_threads(call: Kernel, rows: Any, count: int, per_call: int) -> Any:
    starts, device = range(0, count, per_call), jax.default_device.value
    stays = not on_cpu() and len(devices()) == 1 and jax.enable_x64.value
    stays = stays and len(starts) <= _CALLS_KEPT_ON_DEVICE

    def run(start: int) -> Any:
        with float64_scope(), jax.default_device(device):
            parts = call(_padded(rows, start, per_call))
            return parts if stays else jax.tree.map(np.asarray, parts)

    if count <= per_call:
        return run(0)
    threads = _allowed_cores.get() or (core_count() if on_cpu() else 2 * len(devices()))
    with ThreadPoolExecutor(threads) as pool:
        calls = pool.map(run, starts) if threads > 1 else map(run, starts)
        if stays:
            return jax.tree.map(lambda *parts: jnp.concatenate(parts), *calls)
        result = None
        for start, parts in zip(starts, calls, strict=True):
            if result is None:
                result = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), parts)
            for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(parts), strict=True):
                whole[start : start + per_call] = part[: count - start]
    return result
