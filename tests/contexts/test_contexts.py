"""Every function, on each backend, with and without masks and modes, in every context.

By default, a seeded sample of those cells that holds every pair. `make test-contexts` runs all.
"""

import functools
import itertools
import os
import random

import jax
import pytest
from contexts import CONTEXTS, eagerly
from functions import FUNCTIONS, function, inputs, variants_of
from programs import assert_same

import jaxpool

pytestmark = pytest.mark.cpu

CELLS = [
    (name, variant, backend, context)
    for name in FUNCTIONS
    for variant in variants_of(name)
    for backend in ("auto", "native", "xla")
    for context in CONTEXTS
]


def pairs_in(cells):
    return {pair for cell in cells for pair in itertools.combinations(cell, 2)}


def sample():
    """For each pair that is missing, the cell that brings most. Functions and contexts go first."""
    holders = {}
    for cell in random.Random(0).sample(CELLS, len(CELLS)):
        for pair in itertools.combinations(cell, 2):
            holders.setdefault(pair, []).append(cell)
    chosen, covered = set(), set()
    for pair in sorted(holders, key=lambda p: p[0] not in FUNCTIONS or p[1] not in CONTEXTS):
        if pair not in covered:
            cell = max(holders[pair], key=lambda cell: len(pairs_in([cell]) - covered))
            chosen.add(cell)
            covered |= pairs_in([cell])
    return [cell for cell in CELLS if cell in chosen]


TESTED = CELLS if os.getenv("JAXPOOL_TEST_EVERY_CELL") else sample()


@functools.cache
def expected(name, variant, measure):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXPOOL_BACKEND", "native")
        return jax.device_get(eagerly(measure(function(name, variant)), *inputs()))


@pytest.mark.parametrize(("name", "variant", "backend", "context"), TESTED)
def test_cell(name, variant, backend, context, monkeypatch):
    measure, way = CONTEXTS[context]
    monkeypatch.setenv("JAXPOOL_BACKEND", backend)
    found = way(measure(function(name, variant)), *inputs())
    assert_same(found, expected(name, variant, measure), 1e-5)


def test_the_sample_holds_every_pair():
    assert pairs_in(TESTED) == pairs_in(CELLS)


def test_every_public_function_is_listed():
    pools_nothing = {"compat", "explain", "gaussian_weights", "nn", "patch", "unpatch"}
    assert set(FUNCTIONS) == set(jaxpool.__all__) - pools_nothing
