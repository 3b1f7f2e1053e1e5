"""Parse the command line, run one command, and turn our errors into a message and an exit code."""

import argparse
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from fewbits.cli import (
    analyze,
    compile,
    decrypt,
    demo,
    encrypt,
    evaluate,
    gather,
    inspect,
    keygen,
    predict,
    run,
    serve,
    sweep,
    train,
)
from fewbits_base.errors import FewbitsError

COMMANDS = {
    "demo": demo,
    "train": train,
    "sweep": sweep,
    "gather": gather,
    "analyze": analyze,
    "compile": compile,
    "eval": evaluate,
    "keygen": keygen,
    "encrypt": encrypt,
    "run": run,
    "decrypt": decrypt,
    "inspect": inspect,
    "serve": serve,
    "predict": predict,
}


def build_parser() -> argparse.ArgumentParser:
    """Every command, with its module's docstring as its help."""
    parser = argparse.ArgumentParser(prog="fewbits", description="Exact encrypted inference with low-bit networks.")
    parser.add_argument("--version", action="version", version=f"fewbits {version('fewbits')}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        about = str(module.__doc__)
        formatter = argparse.RawDescriptionHelpFormatter
        module.add_arguments(
            commands.add_parser(name, help=about.split("\n")[0], description=about, formatter_class=formatter)
        )
    return parser


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """The options of one command. Exits with 2 on a command line that is malformed."""
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    if options.command in ("train", "sweep") and not any(word.startswith("-") for word in rest):
        options.overrides += rest  # argparse stops collecting them at the first flag
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit codes: 0 for success, 1 for a result that is wrong or cannot be trusted, 2 for bad input."""
    options = parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names from users' files, on a terminal that is not UTF-8
    logging.basicConfig(format="%(message)s", handlers=[_ToStderr()])
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"fewbits: warning: {message}", file=sys.stderr)
            code: int = COMMANDS[options.command].run(options)
            sys.stdout.flush()
        return code
    except FewbitsError as error:
        print(f"fewbits: error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("fewbits: error: out of memory; use fewer inputs or workers, or a smaller model", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("fewbits: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


class _ToStderr(logging.Handler):
    """Looks up standard error each time: a progress bar stands in for it, to keep lines above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)
