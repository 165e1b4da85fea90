"""The `facerecon` command.

Each subcommand is a module with `configure(parser)` and `run(args)`, which returns the exit status or None.
Its docstring is its help. It imports torch only inside `run`, so that `--help` is quick.
"""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from facerecon import __version__
from facerecon.cli.messages import explain, report
from facerecon.errors import FaceReconError

COMMANDS = (
    "reconstruct",
    "render",
    "export",
    "view",
    "convert",
    "register",
    "upscale",
    "reenact",
    "swap",
    "regions",
    "edit",
    "repose",
    "track",
    "demo",
    "evaluate",
    "download",
    "train",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="facerecon", description="3D face reconstruction from photos.")
    parser.add_argument("--version", action="version", version=f"facerecon {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"facerecon.cli.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.configure(command)
        command.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA where it is there)")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        return args.run(args) or 0
    except (FaceReconError, OSError) as error:
        report(explain(error))
        return 1
    except KeyboardInterrupt:
        report("interrupted")
        return 130


def program() -> int:
    """`main`, with settings that suit a process of its own."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if "OMP_WAIT_POLICY" not in os.environ:
        # torch's threads otherwise spin for long between operations, and starve each other on a busy machine.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # Searching torch's and numba's objects for garbage, at import and exit, is a quarter of a short run.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status
