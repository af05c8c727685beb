"""The facts that a route rests on, gathered while a primitive is lowered."""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxpool import _tuning
from jaxpool._geometry import Geometry
from jaxpool._jax import mlir, partitioner, program

_PRODUCTS = ("stablehlo.convolution", "stablehlo.dot_general")
# These either do no arithmetic, or leave their result in memory whatever follows them.
_NOT_ELEMENTWISE = re.compile(
    r"stablehlo\.(bitcast_convert|case|concatenate|constant|convolution"
    r"|custom_call|dot_general|dynamic_slice|gather|iota|optimization_barrier|reduce|reduce_window"
    r"|reverse|scatter|slice|sort|while)|sdy\..*"
)
_VIEWS = re.compile(r"stablehlo\.(broadcast_in_dim|convert|pad|reshape|transpose)")


class Product(NamedTuple):
    """A convolution or a matrix product."""

    spatial_axes: int  # 0 for a matrix product
    element_type: str  # such as "f32"


class Survey(NamedTuple):
    """What the program so far shows of a pool's neighbours. A wrong guess costs only time."""

    is_nested: bool = False  # in a loop, a branch or an inner `jit`
    follows_product: Product | None = None  # the nearest
    follows_elementwise: bool = False


# While one device's share of a pool is lowered: the survey of the whole pool.
_whole: contextvars.ContextVar[Survey | None] = contextvars.ContextVar("whole", default=None)


@contextlib.contextmanager
def on_one_device(survey: Survey) -> Iterator[None]:
    """What is lowered in here lies in a function of its own, but ends up where that pool was."""
    token = _whole.set(survey)
    try:
        yield
    finally:
        _whole.reset(token)


class Origin(NamedTuple):
    """The use of a primitive that gave a value."""

    name: str
    site: "Site"
    params: dict[str, Any]
    results: Sequence[Any]  # in the module


@dataclasses.dataclass(frozen=True)
class Site:
    """One use of a primitive."""

    ctx: mlir.Context
    values: Sequence[Any]  # the operands, in the module that is being lowered
    geometry: Geometry | None
    is_dry_run: bool = False  # nothing is going to be run

    @property
    def operands(self) -> Sequence[Any]:
        """Their shapes, dtypes and shardings."""
        return self.ctx.avals_in

    @property
    def results(self) -> Sequence[Any]:
        return self.ctx.avals_out

    @property
    def platforms(self) -> tuple[str, ...]:
        return mlir.platforms(self.ctx)

    @property
    def is_exported(self) -> bool:
        return mlir.is_exporting(self.ctx)

    @property
    def is_offloaded(self) -> bool:
        return mlir.is_offloaded(self.ctx)

    @property
    def may_be_partitioned(self) -> bool:
        return mlir.may_be_partitioned(self.ctx) and not (self.is_dry_run and _whole.get())

    @property
    def fills_tiles(self) -> bool:
        """Whether it goes back from windows that hold each element once, and hold nothing else."""
        y, x = self.operands[0].shape, self.results[0].shape
        if not self.geometry or not y != x == self.geometry.in_shape(x):
            return False
        return all(
            axis.is_global or (axis.tiles and axis.pad_low == 0 and axis.span == axis.size)
            for axis in self.geometry.axes
        )

    @property
    def is_result_used(self) -> bool:
        """By a later operation, and not only as a result of the program."""
        return bool(program.consumers(self.values[0]))

    @property
    def axes_convolved_next(self) -> int | None:
        """How many spatial axes a convolution has that takes the result directly, if one does."""
        for equation in program.consumers(self.values[0]):
            if equation.primitive.name == "conv_general_dilated":
                return equation.invars[1].aval.ndim - 2
        return None

    @property
    def device_count(self) -> int:
        return mlir.device_count(self.ctx)

    @property
    def partitioner_obstacle(self) -> str | None:
        """Why XLA must partition it without our help, if it must."""
        return partitioner.obstacle(self.ctx) if self.may_be_partitioned else None

    @property
    def origins(self) -> dict[Any, Origin]:
        """Of the offsets so far, on a TPU. Those that a call or a loop passes on have none."""
        return mlir.notes(self.ctx)

    @functools.cached_property
    def device(self) -> Any:
        """The GPU, if it is known."""
        return mlir.gpu(self.ctx)

    @functools.cached_property
    def survey(self) -> Survey:
        def upstream(value: Any) -> list[program.Operation]:
            operations = program.upstream(self.ctx, value, _PRODUCTS)
            return list(itertools.islice(operations, _tuning.MAX_OPERATIONS_SURVEYED))

        makers = upstream(self.values[0])
        all_makers = itertools.chain(makers, *map(upstream, self.values[1:]))
        product = next((op for op in all_makers if op.name in _PRODUCTS), None)
        outer = _whole.get() or Survey(program.is_nested())
        return Survey(
            outer.is_nested,
            _describe(product) if product else outer.follows_product,
            _starts_elementwise(makers) or outer.follows_elementwise,
        )


def _describe(product: program.Operation) -> Product:
    weights = product.operand_shapes[1]
    spatial_axes = len(weights) - 2 if product.name == "stablehlo.convolution" else 0
    return Product(spatial_axes, product.element_type)


def _starts_elementwise(makers: Sequence[program.Operation]) -> bool:
    nearest = next((op.name for op in makers if not _VIEWS.fullmatch(op.name)), None)
    return nearest is not None and not _NOT_ELEMENTWISE.fullmatch(nearest)
