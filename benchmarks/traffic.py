"""The bytes that a network moves on a GPU, with `lax`'s pools and with jaxpool's.

XLA compiles for a description of the card, so this needs its CUDA plugin but no device. It is a
count of operands and results in the optimised program, blind to caches, and not a measurement.
"""

import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import topologies

import jaxpool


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
def _placement(name: str, count: int) -> jax.sharding.Sharding:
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
    if count == 1:
        return jax.sharding.SingleDeviceSharding(cards.devices[0])
    return jax.NamedSharding(jax.sharding.Mesh(cards.devices, ("batch",)), jax.P("batch"))


def compile_for(
    card: str, function: Callable[..., Any], dtype: str, *shapes: Any, count: int = 1
) -> str:
    """The optimised HLO of `function`, for arguments of those shapes.

    With a `count` of cards, an `Auto` mesh splits the first axis of each.
    """
    sharding = _placement(card, count)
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
    results, bits = {}, 0
    for name, types, opcode, operands, rest in _INSTRUCTION.findall(hlo[hlo.index("\nENTRY") :]):
        if opcode in ("while", "conditional"):
            raise ValueError(f"the bytes of a {opcode} cannot be counted")
        # A convolution's last result is its workspace.
        results[name] = _arrays(types)[:-1] if '"__cudnn' in rest else _arrays(types)
        if opcode not in _MOVES_NOTHING:
            touched = {name, *re.findall(r"%[\w.-]+", operands)}
            bits += sum(size * width for array in touched for size, width in results[array])
    return Traffic(bits / 8e6, transposes)


def compare(card: str, layout: str, dtype: str, trains: bool) -> tuple[Traffic, Traffic]:
    """With `lax`, and with jaxpool."""

    def traffic(uses_jaxpool: bool) -> Traffic:
        loss = functools.partial(_network, uses_jaxpool, layout)
        step = jax.grad(loss, (1, 2, 3)) if trains else loss
        return count(compile_for(card, step, dtype, [_IMAGES[a] for a in layout], *_KERNELS))

    return traffic(False), traffic(True)


def main() -> None:
    jax.config.update("jax_platforms", "cpu")  # or the plugin looks for a driver
    print(f"{'':34}{'MB: lax':>8}{'jaxpool':>9}{'ratio':>7}{'transposes: lax':>17}{'jaxpool':>9}")
    for trains, card, layout in itertools.product((True, False), CARDS, ("NHWC", "NCHW")):
        for dtype in ("float32", CARDS[card].half):
            theirs, ours = compare(card, layout, dtype, trains)
            label = " ".join(("training" if trains else "inference", card, layout, dtype))
            print(
                f"{label:34}{theirs.megabytes:8.0f}{ours.megabytes:9.0f}"
                f"{ours.megabytes / theirs.megabytes:7.2f}{theirs.transposes:17}{ours.transposes:9}"
            )


if __name__ == "__main__":
    main()
