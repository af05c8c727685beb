"""Seeded differential tests against PyTorch: values, indices and gradients."""

import inspect

import jax
import numpy as np
import pytest

import jaxpool
from jaxpool.compat import torch as ours

pytestmark = pytest.mark.torch


@pytest.fixture
def torch(backend, monkeypatch):
    import torch

    monkeypatch.setenv("JAXPOOL_BACKEND", backend)
    return torch


@pytest.fixture(params=[1, 2, 3], ids="{}d".format)
def count(request):
    return request.param


@pytest.fixture(params=range(6))
def rng(request, count):
    return np.random.default_rng([request.param, count])


def integers(rng, low, high, count):
    return tuple(rng.integers(low, np.add(high, 1), count).tolist())


def sample(rng, count, least=7):
    """Channels first, with or without a batch. Few distinct values, so that ties are common."""
    planes = [2, int(rng.choice([1, 3, 17]))][rng.integers(2) :]
    shape = (*planes, *integers(rng, least, least + 30 // count**2, count))
    return rng.integers(-6, 7, shape).astype(np.float32) / 4


def sliding(rng, count):
    window = integers(rng, 1, 4, count)
    return {
        "kernel_size": window,
        "stride": integers(rng, 1, 3, count) if rng.random() < 0.7 else None,
        "padding": integers(rng, 0, np.array(window) // 2, count),
        "ceil_mode": bool(rng.integers(2)),
    }


def compare(torch, jax_function, torch_function, x):
    def paired(result):
        return result if isinstance(result, tuple) else (result, None)

    tensor = torch.tensor(x, requires_grad=True)
    expected, expected_indices = paired(torch_function(tensor))
    dy = np.random.default_rng(0).normal(size=expected.shape).astype(np.float32)
    expected.backward(torch.tensor(dy))

    @jax.jit
    def results(x):
        y, pullback, indices = jax.vjp(lambda x: paired(jax_function(x)), x, has_aux=True)
        return y, indices, *pullback(dy)

    y, indices, gradient = results(x)
    np.testing.assert_allclose(y, expected.detach().numpy(), rtol=1e-5, atol=1e-6, strict=True)
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_allclose(gradient, tensor.grad.numpy(), rtol=1e-5, atol=1e-5)


def compare_by_name(torch, name, x, **options):
    def theirs(x):
        tensors = {k: torch.tensor(v) for k, v in options.items() if isinstance(v, np.ndarray)}
        given = {k: v for k, v in options.items() if v is not None}
        return getattr(torch.nn.functional, name)(x, **given | tensors)

    compare(torch, lambda x: getattr(ours, name)(x, **options), theirs, x)


def test_max_pool(torch, rng, count):
    options = sliding(rng, count) | {"dilation": integers(rng, 1, 2, count)}
    compare_by_name(torch, f"max_pool{count}d", sample(rng, count), return_indices=True, **options)


def test_avg_pool(torch, rng, count):
    options = sliding(rng, count) | {"count_include_pad": bool(rng.integers(2))}
    if count > 1 and rng.random() < 0.3:
        options["divisor_override"] = -3
    compare_by_name(torch, f"avg_pool{count}d", sample(rng, count), **options)


@pytest.mark.parametrize("norm_type", [1, 1.5, 2, 3, -2, np.inf, -np.inf])
def test_lp_pool(torch, norm_type, count):
    rng = np.random.default_rng(count)
    x = sample(rng, count)
    if norm_type in (1.5, -2):
        x = np.abs(x) + 0.25
    elif norm_type == 3:
        x = x + 2 * np.sign(x + 1)  # mostly positive, and no sum is 0
    else:
        x[..., :3] = 0
    options = {"norm_type": norm_type, "kernel_size": 3, "stride": 2, "ceil_mode": True}
    compare_by_name(torch, f"lp_pool{count}d", x, **options)


def test_adaptive_pools(torch, rng, count):
    x, size = sample(rng, count, least=1), integers(rng, 1, 9, count)
    compare_by_name(torch, f"adaptive_avg_pool{count}d", x, output_size=size)
    compare_by_name(torch, f"adaptive_max_pool{count}d", x, output_size=size, return_indices=True)


def test_max_unpool(torch, rng, count):
    x, window = sample(rng, count), integers(rng, 1, 3, count)
    pool = getattr(torch.nn.functional, f"max_pool{count}d")
    y, indices = (t.numpy() for t in pool(torch.tensor(x), window, return_indices=True))
    options = {"indices": indices, "kernel_size": window, "output_size": x.shape[-count:]}
    compare_by_name(torch, f"max_unpool{count}d", y, **options)


@pytest.mark.parametrize("p", [1, 2, 2.5])
def test_jaxpool_s_own_lp_pool(torch, p):
    compare(
        torch,
        lambda x: jaxpool.lp_pool(x, 3, 2, p=p, axes=(-2, -1)),
        lambda x: torch.nn.functional.lp_pool2d(x.abs(), p, 3, 2),
        sample(np.random.default_rng(0), 2),
    )


@pytest.mark.parametrize("count", [2, 3])
def test_fractional_max_pool(torch, rng, count):
    x = rng.integers(0, 9, (2, 5, *integers(rng, 9, 20, count))).astype(np.float32)
    window = integers(rng, 1, 3, count)
    size = integers(rng, 1, np.subtract(x.shape[2:], window), count)
    key, axes = jax.random.key(rng.integers(99)), range(2, x.ndim)
    samples = torch.tensor(np.asarray(jax.random.uniform(key, (2, 5, count))))
    theirs = getattr(torch.nn.functional, f"fractional_max_pool{count}d")
    # In two dimensions, PyTorch takes the width's sample first.
    options = {
        "return_indices": True,
        "_random_samples": samples.flip(2) if count == 2 else samples,
    }
    compare(
        torch,
        lambda x: jaxpool.fractional_max_pool(
            x, window, size, key=key, axes=axes, return_indices=True
        ),
        lambda x: theirs(x, window, size, **options),
        x,
    )
    same = getattr(ours, f"fractional_max_pool{count}d")
    compare(
        torch,
        lambda x: same(x, window, None, [0.6] * count, True, samples[:1].numpy()),
        lambda x: theirs(x, window, None, [0.6] * count, True, samples[:1]),
        x[0],
    )


@pytest.mark.parametrize("family", ["max_pool", "lp_pool", "adaptive_max_pool", "max_unpool"])
def test_signatures(torch, family, count):
    name = f"{family}{count}d"
    # Those with `return_indices` hide behind a dispatcher.
    theirs = getattr(torch.nn.functional, f"_{name}", getattr(torch.nn.functional, name))
    found, expected = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (getattr(ours, name), theirs)
    )
    assert found == expected
