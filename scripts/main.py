"""The `textenv` command. Each sub-command is imported only when it is run, so that help comes at once."""

import logging
import os
import sys
import warnings
from argparse import REMAINDER, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from io import TextIOWrapper

import textenv
from textenv.errors import InputError

COMMANDS = {
    "train": "train a model into a run folder",
    "sample": "generate or rewrite texts with a run",
    "evaluate": "measure a run on held-out data",
    "score": "measure the lines of a file",
    "benchmark": "compare agents under one budget",
    "speed": "time textenv against other implementations",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(
        prog="textenv",
        description="Text generation as a Gymnasium environment.",
        epilog="commands:\n" + "\n".join(f"  {name:<11}{purpose}" for name, purpose in COMMANDS.items()),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=textenv.__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", nargs="?", help="see below")
    parser.add_argument("arguments", nargs=REMAINDER, metavar="...", help="`textenv COMMAND --help` lists them")
    parsed = parser.parse_args(arguments)
    if parsed.command is None:
        parser.print_help()
        return 2
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Users' text must survive a pipe under any locale.
    warnings.formatwarning = lambda message, *where, **more: f"textenv: {message}\n"
    try:
        with _logging_to_stderr():
            import_module(f"textenv.scripts.{parsed.command}").main(parsed.arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains as it exits.
    except (InputError, OSError) as error:
        print(f"textenv: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("textenv: interrupted." + " Add --resume to go on." * (parsed.command == "train"), file=sys.stderr)
        return 130
    return 0


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Print what the library logs at INFO and above, such as which columns it read."""
    logger, handler = logging.getLogger("textenv"), logging.StreamHandler()
    level = logger.level
    handler.setFormatter(logging.Formatter("textenv: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
