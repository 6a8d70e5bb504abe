"""The `torch-ragged` command."""

import argparse
import importlib.util
import json
import os
import sys
from collections.abc import Sequence

from torch_ragged.cli import terminal
from torch_ragged.cli.report import inspect
from torch_ragged.cli.summary import summary


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 after an error's one line. Wrong arguments exit with 2."""
    args = _parser().parse_args(argv)
    try:
        _inspect(args)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        reason = terminal.printable(str(error) or type(error).__name__)
        print(f"torch-ragged: error: {reason}", file=sys.stderr)
        return 1
    return 0


def _inspect(args: argparse.Namespace) -> None:
    if args.plot and importlib.util.find_spec("matplotlib") is None:
        raise ImportError("--plot needs matplotlib: pip install matplotlib")
    report = inspect(args.paths, args.columns, args.all)
    _print(json.dumps(summary(report), indent=2) if args.json else terminal.render(report))
    if args.plot:
        from torch_ragged.cli.plot import draw  # imports matplotlib

        draw(report, args.plot)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="torch-ragged")
    about = "Show what Parquet columns will become, how long their lists are, and a pipe for them."
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("inspect", help=about, description=about).add_argument
    add("paths", nargs="+", metavar="PATH", help="a file, folder, glob or URL")
    add("--columns", nargs="+", action="extend", metavar="NAME", help="only these columns")
    add("--all", action="store_true", help="read every row, where large data would be sampled")
    add("--plot", metavar="FILE.png", help="draw the list lengths")
    add("--json", action="store_true", help="print JSON, for scripts")
    return parser
