"""Smooths a periodic field whose rows are split over processes, which it starts on this machine.

On a cluster, run `smooth` in each process, after a plain `jax.distributed.initialize()`.
"""

import argparse
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool

SIZE, WINDOW, STEPS = 256, 5, 20


def wave(rows: np.ndarray) -> np.ndarray:
    """Those rows of a plane wave that crosses both seams."""
    return np.cos(2 * np.pi * (3 * rows[:, None] + 2 * np.arange(SIZE)) / SIZE).astype(np.float32)


@jax.jit
def diffuse(field: jax.Array) -> jax.Array:
    def step(_: int, field: jax.Array) -> jax.Array:
        return jaxpool.avg_pool(field, WINDOW, 1, "SAME", axes=(0, 1), padding_mode="wrap")

    return jax.lax.fori_loop(0, STEPS, step, field)


def smooth() -> None:
    by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))
    # No process ever holds more than its own rows.
    field = jax.make_array_from_callback(
        (SIZE, SIZE), by_rows, lambda index: wave(np.arange(SIZE)[index[0]])
    )
    program = diffuse.lower(field).compile()

    # A moving average only damps a wave, by a factor that is known.
    taps = np.arange(WINDOW) - WINDOW // 2
    damping = np.prod([np.cos(2 * np.pi * k * taps / SIZE).mean() for k in (3, 2)]) ** STEPS
    error = float(jnp.abs(program(field) - np.float32(damping) * field).max())
    if jax.process_index() == 0:
        gathers = program.as_text().count("all-gather")
        print(f"processes: {jax.process_count()}, all-gathers: {gathers}")
        print(f"the wave is damped to {damping:.4f}, with an error of {error:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=2, choices=(1, 2, 4, 8))
    parser.add_argument("--join", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.join:
        address, index = options.join
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        local = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, options.processes, int(index), **local)
        return smooth()

    with socket.socket() as probe:  # finds a free port
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, *sys.argv, "--join", address]
    processes = [subprocess.Popen([*command, str(i)]) for i in range(options.processes)]
    sys.exit(max(abs(process.wait()) for process in processes))


if __name__ == "__main__":
    main()
