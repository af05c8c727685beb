"""Whole Flax programs, each written once over the pooling that it is given."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool


class Pools(NamedTuple):
    max: Callable[..., jax.Array]
    avg: Callable[..., jax.Array]
    global_max: Callable[[jax.Array], jax.Array]
    global_avg: Callable[[jax.Array], jax.Array]


def _spatial(reduce: Callable[..., jax.Array], keyword: str) -> Callable[[jax.Array], jax.Array]:
    return lambda x: reduce(x, **{keyword: tuple(range(1, x.ndim - 1))})


FLAX = Pools(nn.max_pool, nn.avg_pool, _spatial(jnp.max, "axis"), _spatial(jnp.mean, "axis"))


def _ours(backend: str) -> Pools:
    def bound(name: str) -> Callable[..., jax.Array]:
        return functools.partial(getattr(jaxpool, f"{name}_pool"), backend=backend)

    wholes = (_spatial(bound(name), "axes") for name in ("global_max", "global_avg"))
    return Pools(bound("max"), bound("avg"), *wholes)


def _one_tap(x: jax.Array, window_shape: Any, strides: Any = None, *args: Any, **_: Any) -> Any:
    shape = jax.eval_shape(lambda x: nn.max_pool(x, window_shape, strides, *args), x).shape
    steps = 1, *(strides or [1] * len(window_shape)), 1
    limits = [(size - 1) * step + 1 for size, step in zip(shape, steps, strict=True)]
    return lax.slice(x, [0] * x.ndim, limits, steps)


def _one_pixel(x: jax.Array) -> jax.Array:
    return x.reshape(len(x), -1, x.shape[-1])[:, 0]


JAXPOOL, XLA_PATH = _ours("auto"), _ours("xla")
# One element of each window: results of the right shapes, at about no cost.
FREE = Pools(_one_tap, _one_tap, _one_pixel, _one_pixel)

Body = Callable[["Model", jax.Array], jax.Array]


class Model(nn.Module):
    body: Body
    pools: Pools

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return self.body(self, x)

    def weights(self, *shape: int) -> jax.Array:
        return self.param(f"weights_{shape}", nn.initializers.normal(0.5), shape)

    def halve(self, x: jax.Array) -> jax.Array:
        window = (2,) * (x.ndim - 2)
        return self.pools.max(x, window, window)


PROGRAMS: dict[str, tuple[Body, tuple[int, ...]]] = {}


def _program(*shape: int) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        PROGRAMS[body.__name__] = body, shape
        return body

    return register


def _conv(x: jax.Array, features: int, size: int = 3, stride: int = 1) -> jax.Array:
    return nn.Conv(features, (size,) * (x.ndim - 2), stride)(x)


def _conv_relu(x: jax.Array, features: int, size: int = 3, stride: int = 1) -> jax.Array:
    return nn.relu(_conv(x, features, size, stride))


def _affine(x: jax.Array) -> jax.Array:
    return nn.BatchNorm(use_running_average=True)(x)


def _head(x: jax.Array) -> jax.Array:
    return nn.Dense(10)(x.reshape(len(x), -1))


@_program(8, 32, 32, 3)
def two_vgg_blocks(m: Model, x: jax.Array) -> jax.Array:
    for features in (32, 64):
        x = m.halve(_conv_relu(_conv_relu(x, features), features))
    return _head(x)


@_program(1, 64, 64, 3)
def vgg11(m: Model, x: jax.Array) -> jax.Array:
    for block in ([64], [128], [256, 256], [512, 512], [512, 512]):
        x = m.halve(functools.reduce(_conv_relu, block, x))
    return _head(x)


@_program(256, 28, 28, 1)
def mnist_tutorial(m: Model, x: jax.Array) -> jax.Array:
    for features in (32, 64):
        x = m.pools.avg(_conv_relu(x, features), (2, 2), (2, 2))
    return _head(nn.relu(nn.Dense(256)(x.reshape(len(x), -1))))


@_program(32, 32, 32, 3)
def cifar_cnn(m: Model, x: jax.Array) -> jax.Array:
    for features in (32, 64, 128):
        x = m.halve(_conv_relu(x, features))
    return _head(x)


@_program(2, 131, 131, 3)
def alexnet(m: Model, x: jax.Array) -> jax.Array:
    x = m.pools.max(_conv_relu(x, 64, 11, 4), (3, 3), (2, 2))
    x = m.pools.max(_conv_relu(x, 128, 5), (3, 3), (2, 2))
    return _head(m.pools.max(_conv_relu(x, 128), (3, 3), (2, 2)))


@_program(4, 56, 56, 128)
def densenet_transition(m: Model, x: jax.Array) -> jax.Array:
    return m.pools.avg(_conv(nn.relu(_affine(x)), 64, 1), (2, 2), (2, 2))


@_program(8, 112, 112, 64)
def affine_relu_max(m: Model, x: jax.Array) -> jax.Array:
    return m.halve(nn.relu(_affine(x)))


@_program(16, 56, 56, 128)
def affine_relu_global_max(m: Model, x: jax.Array) -> jax.Array:
    return m.pools.global_max(nn.relu(_affine(x)))


@_program(64, 7, 7, 2048)
def affine_relu_global_mean(m: Model, x: jax.Array) -> jax.Array:
    return m.pools.global_avg(nn.relu(_affine(x)))


@_program(4, 112, 112, 3)
def resnet(m: Model, x: jax.Array) -> jax.Array:
    x = m.pools.max(nn.relu(_affine(_conv(x, 64, 7, 2))), (3, 3), (2, 2), "SAME")
    x = nn.relu(x + _affine(_conv(nn.relu(_affine(_conv(x, 64))), 64)))
    return _head(m.pools.global_avg(nn.relu(_affine(_conv(x, 128, 3, 2)))))


@_program(4, 28, 28, 128)
def resnet_d_shortcut(m: Model, x: jax.Array) -> jax.Array:
    shortcut = _conv(m.pools.avg(x, (2, 2), (2, 2)), 256, 1)
    return nn.relu(shortcut + _conv(_conv_relu(_conv_relu(x, 64, 1), 64, 3, 2), 256, 1))


@_program(4, 28, 28, 192)
def inception(m: Model, x: jax.Array) -> jax.Array:
    pooled = _conv_relu(m.pools.max(x, (3, 3), (1, 1), "SAME"), 32, 1)
    wide = _conv_relu(_conv_relu(x, 16, 1), 32, 5)
    return jnp.concatenate(
        [_conv_relu(x, 64, 1), _conv_relu(_conv_relu(x, 48, 1), 64), wide, pooled], -1
    )


@_program(4, 56, 56, 64)
def poolformer(m: Model, x: jax.Array) -> jax.Array:
    normed = nn.LayerNorm()(x)
    x += m.pools.avg(normed, (3, 3), (1, 1), "SAME", count_include_pad=False) - normed
    return x + nn.Dense(64)(nn.gelu(nn.Dense(256)(nn.LayerNorm()(x))))


@_program(8, 28, 28, 64)
def squeeze_and_excite(m: Model, x: jax.Array) -> jax.Array:
    y = nn.silu(_affine(_conv(x, 128, 1)))
    gates = nn.sigmoid(nn.Dense(128)(nn.relu(nn.Dense(32)(m.pools.global_avg(y)))))
    return x + _conv(y * gates[:, None, None], 64, 1)


@_program(8, 28, 28, 128)
def cbam(m: Model, x: jax.Array) -> jax.Array:
    x = _conv_relu(x, 128, 1)
    shared = nn.Sequential([nn.Dense(8), nn.relu, nn.Dense(128)])
    gates = nn.sigmoid(shared(m.pools.global_avg(x)) + shared(m.pools.global_max(x)))
    return x * gates[:, None, None]


@_program(4, 20, 20, 256)
def yolo_sppf(m: Model, x: jax.Array) -> jax.Array:
    maps = [nn.silu(_conv(x, 128, 1))]
    for _ in range(3):
        maps.append(m.pools.max(maps[-1], (5, 5), (1, 1), "SAME"))
    return nn.silu(_conv(jnp.concatenate(maps, -1), 256, 1))


@_program(2, 64, 64, 3)
def unet(m: Model, x: jax.Array) -> jax.Array:
    skips = []
    for features in (16, 32):
        skips.append(_conv_relu(_conv_relu(x, features), features))
        x = m.halve(skips[-1])
    x = _conv_relu(x, 64)
    for skip in reversed(skips):
        x = jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skip], -1)
        x = _conv_relu(x, skip.shape[-1])
    return _conv(x, 2, 1)


@_program(2, 16, 32, 32, 3)
def video_cnn(m: Model, x: jax.Array) -> jax.Array:
    return _head(m.halve(_conv_relu(m.halve(_conv_relu(x, 16)), 32)))


@_program(4, 16000, 1)
def audio_cnn(m: Model, x: jax.Array) -> jax.Array:
    x = m.pools.max(nn.relu(_affine(_conv(x, 32, 80, 4))), (4,), (4,))
    for features in (32, 64):
        x = m.pools.max(nn.relu(_affine(_conv(x, features))), (4,), (4,))
    return _head(m.pools.global_avg(x))


@_program(16, 128, 128)
def text_cnn(m: Model, x: jax.Array) -> jax.Array:
    features = [m.pools.global_max(_conv_relu(x, 64, size)) for size in (3, 4, 5)]
    return _head(jnp.concatenate(features, -1))


@_program(16, 512, 384)
def masked_mean(m: Model, x: jax.Array) -> jax.Array:
    return m.pools.global_avg(x * m.weights(*x.shape[:2], 1))


@_program(8, 1024, 3)
def pointnet(m: Model, x: jax.Array) -> jax.Array:
    return _head(m.pools.global_max(nn.relu(nn.Dense(256)(nn.relu(nn.Dense(64)(x))))))


@_program(32, 336, 64)
def series_decomposition(m: Model, x: jax.Array) -> jax.Array:
    x = nn.Dense(64)(x)
    trend = m.pools.avg(x, (25,), (1,), "SAME")
    return nn.Dense(64)(x - trend) + nn.Dense(64)(trend)


@_program(2, 128, 128, 80)
def centernet_peaks(m: Model, x: jax.Array) -> jax.Array:
    heat = nn.sigmoid(x + m.weights(80))
    return heat * (m.pools.max(heat, (3, 3), (1, 1), "SAME") == heat)


@_program(4, 128, 128, 3)
def ssim(m: Model, x: jax.Array, window: int = 11) -> jax.Array:
    mean = functools.partial(m.pools.avg, window_shape=(window, window))
    y = m.weights(*x.shape)
    mx, my = mean(x), mean(y)
    covariance, variances = mean(x * y) - mx * my, mean(x * x) + mean(y * y) - mx**2 - my**2
    return (
        (2 * mx * my + 1e-4) * (2 * covariance + 9e-4) / (mx**2 + my**2 + 1e-4) / (variances + 9e-4)
    )


@_program(4, 192, 320, 3)
def ssim_3x3(m: Model, x: jax.Array) -> jax.Array:
    return ssim(m, x, 3)


@_program(1, 8, 8, 4)
def tiny_network_scan(m: Model, x: jax.Array) -> jax.Array:
    mixing = m.weights(4, 4)

    def step(x: jax.Array, _: None) -> tuple[jax.Array, None]:
        pooled = m.halve(jnp.tanh(x @ mixing))
        return 0.9 * x + 0.1 * m.pools.global_avg(pooled)[:, None, None], None

    return lax.scan(step, x, length=500)[0]


@_program(1, 16, 16, 1)
def diffusion_scan(m: Model, x: jax.Array) -> jax.Array:
    def step(x: jax.Array, _: Any) -> tuple[jax.Array, None]:
        return m.pools.avg(x, (3, 3), (1, 1), "SAME") + source, None

    source = m.weights(*x.shape)
    return lax.scan(step, x, length=1000)[0]


MODES = ("inference", "training")


def step(name: str, pools: Pools, mode: str) -> tuple[Callable[..., Any], tuple[Any, jax.Array]]:
    """The program's result, or its loss and its parameters' gradient; and the arguments."""
    body, shape = PROGRAMS[name]
    model = Model(body, pools)

    def train(variables: Any, x: jax.Array) -> Any:
        def loss(params: Any) -> jax.Array:
            return jnp.mean(model.apply({**variables, "params": params}, x) ** 2)

        return jax.value_and_grad(loss)(variables["params"])

    return (train if mode == "training" else model.apply), _arguments(body, shape)


@functools.lru_cache(1)
def _arguments(body: Body, shape: tuple[int, ...]) -> tuple[Any, jax.Array]:
    random = np.random.default_rng(0)

    def draw(path: Any, like: Any) -> np.ndarray:
        """Weights that keep activations near 1, and positive variances."""
        values = random.standard_normal(like.shape, np.float32)
        if path[-1].key == "kernel":
            return values * math.prod(like.shape[:-1]) ** -0.5
        return 1 + values**2 / 10 if path[-1].key in ("var", "scale") else values / 2

    x = random.standard_normal(shape, np.float32)
    shapes = jax.eval_shape(Model(body, FLAX).init, jax.random.key(0), x)
    return jax.device_put((jax.tree.map_with_path(draw, shapes), x))
