"""jax-qnn diff."""

import argparse
from pathlib import Path

from jax_qnn import Report
from jax_qnn._files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=user_path, help="from jax-qnn explain --json, or Report.to_json()")
    parser.add_argument("after", type=user_path)
    parser.add_argument("--html", type=user_path, metavar="FILE", help="write the comparison there too")


def _read(path: Path) -> Report:
    try:
        return Report.from_json(path.read_bytes())
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is not the report of one chip, as jax-qnn explain --json prints it: {reason}"
        ) from None


def run(args: argparse.Namespace) -> int:
    difference = _read(args.before).diff(_read(args.after))
    if args.html:
        difference.to_html(args.html)
    print(difference)
    return 0
