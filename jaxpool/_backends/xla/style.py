"""No one way to write a pool in `lax` suits every compiler."""

from typing import NamedTuple


class Style(NamedTuple):
    """How the XLA path writes a pool. The default is as `lax`'s users would."""

    on_cpu: bool = False  # and nowhere else: there a scatter adds in order, and division is exact
    on_tpu: bool = False  # and nowhere else: it has hardware for whole windows
    unrolls: bool = False  # small windows as slices, which fuse with elementwise operations
    is_exported: bool = False  # converters know a pool only in its plainest form
    may_be_split: bool = False  # among devices, whose maximum over each other drops NaN
    # Faults of older releases. See `fences.py`.
    may_drop_nan: bool = False
    may_undo_crop: bool = False
