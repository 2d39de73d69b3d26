"""jax-qnn export."""

import argparse
import re
import sys

import jax_qnn
from jax_qnn._cli.program import add_program_arguments, load_program, options_of
from jax_qnn._export import FORMATS, manifest_path
from jax_qnn._files import user_path
from jax_qnn._report.wording import size


def _range(text: str) -> tuple[str, tuple[int, int]]:
    if not (found := re.fullmatch(r"(\w+)=(-?\d+):(-?\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like arg1=0:4095")
    return found[1], (int(found[2]), int(found[3]))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser, takes_several_chips=False)
    parser.add_argument("-o", "--output", type=user_path, required=True, metavar="FILE", help="the file to write")
    parser.add_argument("--format", choices=FORMATS, help="by default as the file's suffix says, else context")
    parser.add_argument(
        "--range", type=_range, action="append", default=[], metavar="argN=LOW:HIGH", help="of an integer input"
    )


def run(args: argparse.Namespace) -> int:
    program, frozen = load_program(args), args.frozen
    if invented := [i for i in frozen or () if i in program.made_up]:
        raise ValueError(f"arguments {invented} are frozen, so they need their real values in a .npy file")
    if program.made_up:
        print(f"jax-qnn: arguments {program.made_up} stay inputs, and are checked on made-up values", file=sys.stderr)
        frozen = frozen or ()  # the guess might build made-up numbers into the file
    manifest = jax_qnn.export(
        program.function,
        *program.arguments,
        path=args.output,
        format=args.format,
        ranges=dict(args.range),
        frozen_argnums=frozen,
        **options_of(args),
    )
    if manifest["format"] == "bundle":
        print(f"{args.output}: {size(manifest['bytes'])} for {manifest['chips'][0]['soc']}")
    else:
        beside = manifest_path(args.output)
        print(f"{args.output}: {size(manifest['bytes'])} for {manifest['chip']['soc']}, with {beside}")
    for kind in ("input", "output"):
        for port in manifest["functions"][0][f"{kind}s"]:
            limits = ", from {} to {}".format(*port["range"]) if "range" in port else ""
            print(f"  {kind} {port['name']}: {port['dtype']} {port['shape']}{limits}")
    return 0
