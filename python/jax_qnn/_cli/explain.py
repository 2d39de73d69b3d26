"""jax-qnn explain."""

import argparse
import sys

import jax_qnn
from jax_qnn._cli.program import add_program_arguments, load_program, options_of
from jax_qnn._files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser, takes_several_chips=True)
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--profile", action="store_true", help="run it too, and add measured times")
    kinds.add_argument("--compare", action="store_true", help="run it too, and add each layer's error")
    parser.add_argument(
        "--advise", nargs="*", metavar="KIND", help="price changes to it: all, or some of freeze, pad, vtcm and tune"
    )
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--full", action="store_true", help="print every finding, graph and layer")
    forms.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("--html", type=user_path, metavar="FILE", help="write the report there too")


def run(args: argparse.Namespace) -> int:
    program, options = load_program(args), options_of(args)
    if len(options.get("soc", ())) == 1:
        options["soc"] = options["soc"][0]
    if args.frozen is not None:
        options["frozen_argnums"] = args.frozen
    if args.advise is not None:
        options["advise"] = args.advise or True
    if program.made_up and (args.profile or args.compare):
        print(f"jax-qnn: the values of arguments {program.made_up} are made up", file=sys.stderr)
    examine = jax_qnn.profile if args.profile else jax_qnn.compare if args.compare else jax_qnn.explain
    report: jax_qnn.Report | jax_qnn.ChipComparison = examine(program.function, *program.arguments, **options)
    if args.html:
        report.to_html(args.html)
    if args.full:
        reports = report.values() if isinstance(report, jax_qnn.ChipComparison) else [report]
        print(*(each.to_text(full=True) for each in reports), sep="\n\n")
    else:
        print(report.to_json() if args.json else report)
    return 0
