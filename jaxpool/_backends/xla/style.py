"""No one way to write a pool in `lax` suits every compiler."""

from typing import NamedTuple


class Style(NamedTuple):
    """How the XLA path writes a pool. The default is as `lax`'s users would."""

    on_cpu: bool = False  # and nowhere else: there a scatter adds in order, and division is exact
    may_drop_nan: bool = False  # it may run on XLA's CPU library, which drops NaN from a maximum
    unrolls: bool = False  # small windows as slices, which fuse with elementwise operations
    is_exported: bool = False  # converters know a pool only in its plainest form
