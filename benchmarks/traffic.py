"""The bytes that a program moves on a GPU, with `lax`'s pools and with jaxpool's.

XLA compiles for a description of the card, so this needs its CUDA plugin but no device. It is a
count of operands and results in the optimised program, blind to caches, and not a measurement.
"""

import argparse
import functools
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import topologies

import jaxpool
from benchmarks import contenders, workloads


class Card(NamedTuple):
    capability: tuple[int, int]
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_kilobytes: int
    l2_megabytes: int
    gigabytes_per_second: int
    half: str  # the 16-bit type that its convolutions take


CARDS = {
    "H100": Card((9, 0), 132, 2048, 228, 50, 3352, "bfloat16"),
    "A100": Card((8, 0), 108, 2048, 164, 40, 2039, "bfloat16"),
    "T4": Card((7, 5), 40, 1024, 64, 4, 320, "float16"),
}


@functools.cache
def devices(name: str, count: int) -> Sequence[Any]:
    """Cards that are described, and not there."""
    card = CARDS[name]
    device = {
        "cuda_compute_capability": "{{ major: {} minor: {} }}".format(*card.capability),
        "core_count": card.multiprocessors,
        "fpus_per_core": 64,
        "clock_rate_ghz": 1.5,
        "memory_bandwidth": card.gigabytes_per_second * 10**9,
        "l2_cache_size": card.l2_megabytes << 20,
        "device_memory_size": 16 << 30,
        "shared_memory_per_core": card.shared_kilobytes << 10,
        "shared_memory_per_block": 48 << 10,
        "shared_memory_per_block_optin": (card.shared_kilobytes - 1) << 10,
        "threads_per_core_limit": card.threads_per_multiprocessor,
        "threads_per_block_limit": 1024,
        "threads_per_warp": 32,
        "registers_per_core_limit": 65536,
        "registers_per_block_limit": 65536,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 65535,
        "block_dim_limit_z": 65535,
    }
    fields = " ".join(f"{field}: {value}" for field, value in device.items())
    target = f'platform_name: "CUDA" dnn_version_info {{ major: 9 }} gpu_device_info {{ {fields} }}'
    cards = topologies.get_topology_desc(
        name, "cuda", target_config=target, topology=f"1x1x{count}"
    )
    return cards.devices


def compile_for(
    card: str, function: Callable[..., Any], dtype: str, *shapes: Any, count: int = 1
) -> str:
    """The optimised HLO of `function`, for arguments of those shapes.

    With a `count` of cards, an `Auto` mesh splits the first axis of each.
    """
    cards = devices(card, count)
    sharding: Any = jax.sharding.SingleDeviceSharding(cards[0])
    if count > 1:
        sharding = jax.NamedSharding(jax.sharding.Mesh(cards, ("batch",)), jax.P("batch"))
    arguments = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape in shapes]
    return jax.jit(function).lower(*arguments).compile({"xla_gpu_autotune_level": 0}).as_text()


_IMAGES = {"N": 32, "H": 112, "W": 112, "C": 8}
_KERNELS = (3, 3, 8, 64), (3, 3, 64, 128), (3, 3, 128, 128)
_LARGE = 32 * 28 * 28 * 128  # elements in the network's smallest feature map


def _network(uses_jaxpool: bool, layout: str, x: jax.Array, *kernels: jax.Array) -> jax.Array:
    """Three layers, which end in an overlapping maximum, an average and a global average."""
    axes = layout.index("H"), layout.index("W")

    def layer(x: jax.Array, kernel: jax.Array) -> jax.Array:
        numbers = layout, "HWIO", layout
        x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=numbers)
        return jax.nn.relu(x - x.mean((0, *axes), keepdims=True))

    def window(size: int) -> list[int]:
        return [size if dim in axes else 1 for dim in range(4)]

    x = layer(x, kernels[0])
    if uses_jaxpool:
        x = layer(jaxpool.max_pool(x, 3, 2, "SAME", axes=axes), kernels[1])
        x = layer(jaxpool.avg_pool(x, 2, 2, axes=axes), kernels[2])
        x = jaxpool.global_avg_pool(x, axes=axes)
    else:
        x = layer(
            lax.reduce_window(x, -math.inf, lax.max, window(3), window(2), "SAME"), kernels[1]
        )
        x = layer(lax.reduce_window(x, 0.0, lax.add, window(2), window(2), "VALID") / 4, kernels[2])
        x = x.mean(axes)
    return jnp.square(x.astype(jnp.float32)).sum()


class Traffic(NamedTuple):
    megabytes: float
    transposes: int  # of whole feature maps, fused or not


_INSTRUCTION = re.compile(
    r"^ +(?:ROOT )?(%\S+) = (.+?) ([a-z][\w-]*)\(([^)]*)\)(.*)$", re.MULTILINE
)
_NAME = r"%[\w.-]+"
_MOVES_NOTHING = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")


def _arrays(types: str) -> list[tuple[int, int]]:
    """The elements and the bits in each, of every array that an instruction returns."""
    return [
        (math.prod(map(int, filter(None, sizes.split(",")))), int(bits or 8))
        for bits, sizes in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", types)
    ]


def count(hlo: str) -> Traffic:
    transposes = sum(
        opcode in ("transpose", "copy") and _arrays(types)[0][0] >= _LARGE
        for _, types, opcode, _, _ in _INSTRUCTION.findall(hlo)
    )
    return Traffic(_bits(hlo, re.findall(r"^ENTRY (%\S+)", hlo, re.MULTILINE)[0]) / 8e6, transposes)


def _bits(hlo: str, computation: str) -> int:
    """Of two branches the cheaper counts, as the other is for values that are not finite."""
    text = re.findall(rf"^(?:ENTRY )?{re.escape(computation)} .*?^}}", hlo, re.M | re.S)[0]
    results, bits = {}, 0
    for name, types, opcode, operands, rest in _INSTRUCTION.findall(text):
        # A library's last result is its workspace.
        results[name] = _arrays(types)[:-1] if '"__cu' in rest else _arrays(types)
        if opcode == "while":
            (trips,) = re.findall(r'"known_trip_count":\{"n":"(\d+)"', rest)
            bits += int(trips) * _bits(hlo, re.findall(f"body=({_NAME})", rest)[0])
        elif opcode == "conditional":
            bits += min(_bits(hlo, branch) for branch in re.findall(_NAME, rest))
        elif opcode not in _MOVES_NOTHING:
            touched = {name, *re.findall(_NAME, operands)}
            bits += sum(size * width for array in touched for size, width in results[array])
    return bits


def compare(card: str, layout: str, dtype: str, trains: bool) -> tuple[Traffic, Traffic]:
    """With `lax`, and with jaxpool."""

    def traffic(uses_jaxpool: bool) -> Traffic:
        loss = functools.partial(_network, uses_jaxpool, layout)
        step = jax.grad(loss, (1, 2, 3)) if trains else loss
        return count(compile_for(card, step, dtype, [_IMAGES[a] for a in layout], *_KERNELS))

    return traffic(False), traffic(True)


class Pools(NamedTuple):
    """One calculation, as Flax's users write it and on our XLA path, which other GPUs take."""

    theirs: Callable[..., jax.Array]
    ours: Callable[..., jax.Array]
    shapes: list[tuple[int, ...]]


def _roi_products(x: jax.Array, boxes: jax.Array, bins: int, ratio: int) -> jax.Array:
    """RoI align in two matrix products, for boxes inside the image and finite values."""

    def weights(low: jax.Array, high: jax.Array, size: int) -> jax.Array:
        steps = (jnp.arange(bins * ratio).reshape(bins, ratio, 1) + 0.5) / (bins * ratio)
        at = low[..., None, None, None] + steps * (high - low)[..., None, None, None] - 0.5
        shares = jnp.maximum(1 - jnp.abs(jnp.clip(at, 0, size - 1) - jnp.arange(size)), 0)
        return shares.mean(-2).astype(x.dtype)

    x1, y1, x2, y2 = jnp.moveaxis(lax.stop_gradient(boxes).astype(jnp.float32), -1, 0)
    rows, columns = weights(y1, y2, x.shape[1]), weights(x1, x2, x.shape[2])
    return jnp.einsum("nbih,nbjw,nhwc->nbijc", rows, columns, x)


def _pyramid(pool: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """YOLO's SPPF: three maxima in a row."""
    return jnp.concatenate([x, *(x := pool(x) for _ in range(3))], -1)


def pools() -> Iterator[tuple[str, Pools]]:
    """Every workload that Flax can pool, a chain of pools, and RoI align."""
    for row in workloads.rows():
        if (row.dtype, row.mode) == ("float32", "forward") and (theirs := contenders.lax_pool(row)):
            pair = theirs, contenders.jaxpool_pool(row, "xla")
            yield f"{row.workload.name} {row.layout}", Pools(*pair, [row.shape])
            if (row.workload.name, row.layout) == ("yolo_sppf", "NHWC"):
                chains = [functools.partial(_pyramid, pool) for pool in pair]
                yield "yolo_sppf, all three", Pools(chains[0], chains[1], [row.shape])
    for size, boxes, bins in ((50, 76), 512, 7), ((200, 304), 128, 14):
        theirs = functools.partial(_roi_products, bins=bins, ratio=2)
        ours = functools.partial(
            jaxpool.roi_align, output_shape=bins, sampling_ratio=2, backend="xla"
        )
        yield f"roi_align_{bins}", Pools(theirs, ours, [(2, *size, 256), (2, boxes, 4)])


def compare_pools(case: Pools, dtype: str, trains: bool) -> list[tuple[float, float]]:
    """The megabytes on an H100, and the processor's seconds to compile: theirs, then ours."""

    def cost(pool: Callable[..., jax.Array]) -> tuple[float, float]:
        def step(dy: jax.Array, x: jax.Array, *boxes: jax.Array) -> Any:
            y, pull_back = jax.vjp(lambda x: pool(x, *boxes), x)
            return y, pull_back(dy)

        shapes = [result.shape] * trains + case.shapes
        start = time.process_time()
        hlo = compile_for("H100", step if trains else pool, dtype, *shapes)
        seconds = time.process_time() - start
        return count(hlo).megabytes, seconds

    result = jax.eval_shape(case.theirs, *(jax.ShapeDtypeStruct(s, dtype) for s in case.shapes))
    return [cost(case.theirs), cost(case.ours)]


def _print_pools(only: str) -> None:
    print(f"{'On the XLA path':44}{'MB: lax':>8}{'jaxpool':>9}{'ratio':>7}{'compile time':>14}")
    variants = itertools.product((True, False), pools(), ("float32", "bfloat16"))
    for trains, (name, case), dtype in variants:
        label = " ".join(("training" if trains else "inference", name, dtype))
        if re.search(only, label):
            (theirs, their_time), (ours, our_time) = compare_pools(case, dtype, trains)
            ratios = f"{ours / theirs:7.2f}{our_time / their_time:13.1f}x"
            print(f"{label:44}{theirs:8.0f}{ours:9.0f}{ratios}", flush=True)


def _print_networks(only: str) -> None:
    print(f"{'':34}{'MB: lax':>8}{'jaxpool':>9}{'ratio':>7}{'transposes: lax':>17}{'jaxpool':>9}")
    for trains, card, layout in itertools.product((True, False), CARDS, ("NHWC", "NCHW")):
        for dtype in ("float32", CARDS[card].half):
            label = " ".join(("training" if trains else "inference", card, layout, dtype))
            if not re.search(only, label):
                continue
            theirs, ours = compare(card, layout, dtype, trains)
            print(
                f"{label:34}{theirs.megabytes:8.0f}{ours.megabytes:9.0f}"
                f"{ours.megabytes / theirs.megabytes:7.2f}{theirs.transposes:17}{ours.transposes:9}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the rows to count")
    only = parser.parse_args().only
    jax.config.update("jax_platforms", "cpu")  # or the plugin looks for a driver
    _print_networks(only)
    _print_pools(only)


if __name__ == "__main__":
    main()
