"""Shows versions, and what each backend can do. It fails if one is broken."""

import argparse
import pathlib
import re
import sys

from jaxpool._check import command, environment

_CHECK = (
    "Compares every family of kernels with the XLA path on this machine's device, and times the "
    "commonest calls. It fails if a result is wrong, or a check cannot run."
)


def _show_backends() -> int:
    lines = environment.versions() | environment.backends()
    for name, value in lines.items():
        print(f"{name:32}{value}")
    return int(any(value.startswith("broken") for value in lines.values()))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jaxpool", description=__doc__)
    check = parser.add_subparsers(dest="command").add_parser(
        "check", description=_CHECK, help="test and time the kernels on this machine's device"
    )
    check.add_argument(
        "filter",
        nargs="*",
        help="regular expressions that a label such as 'kernels max 2x2/2 NHWC float32' must all "
        "match. A label begins with 'programs', 'kernels', 'cuDNN' or 'speed'",
    )
    check.add_argument("--json", type=pathlib.Path, help="also write the results to this file")
    options = parser.parse_args()
    if not options.command:
        return _show_backends()
    try:
        return command.check(list(map(re.compile, options.filter)), options.json)
    except (re.error, OSError) as error:
        check.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
