"""Parse the command line, run one command, and turn whatever stops it into a message and an exit code."""

import argparse
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from typing import TextIO

from bfv_runtime.errors import NoiseError, WrapError
from fewbits_base.errors import FewbitsError

_NAMES = "demo forecast train sweep gather analyze compile eval keygen encrypt run decrypt inspect serve predict"
COMMANDS = {name: import_module(f"fewbits.cli.{'evaluate' if name == 'eval' else name}") for name in _NAMES.split()}
"""The module of each command, which has `add_arguments(parser)` and `run(options)`."""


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
    """Exit codes: 0 for success, 1 for a result that is wrong or cannot be trusted, 2 for any other error."""
    _prepare_streams()
    command = None
    try:
        try:
            command = (options := parse(arguments)).command
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
                return int(COMMANDS[command].run(options))
        finally:
            with suppress(OSError):
                _flush(sys.stderr)
            _flush(sys.stdout)
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except BrokenPipeError:  # the reader, such as head, has seen enough
        return 141
    except Exception as error:
        if os.environ.get("FEWBITS_TRACEBACK"):
            _say(traceback.format_exc())
        _say(f"error: {_explained(error)}")
        return 1 if command in ("decrypt", "predict") and isinstance(error, NoiseError | WrapError) else 2


def _explained(error: Exception) -> str:
    match error:
        case FewbitsError():
            return str(error)
        case MemoryError():
            return "out of memory; use fewer inputs or workers, or a smaller model"
        case OSError():
            return f"{error}; check that the output can be written, and that the disk and the memory have room"
        case _:  # some libraries report a lack of memory as a RuntimeError or an ImportError
            return f"unexpected {error!r}; unless memory ran out, this is a bug, which FEWBITS_TRACEBACK=1 locates"


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the shell closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # names from users' files, on a terminal that is not UTF-8
    # This handler looks up standard error each time, so lines stay above a progress bar that stands in for it.
    if (handler := logging.lastResort) is not None:
        handler.setLevel(logging.INFO)
        logging.basicConfig(format="%(message)s", handlers=[handler])


def _say(message: str) -> None:
    """Tell the user, if standard error takes it. If not, the exit code still does."""
    with suppress(OSError):
        print(f"fewbits: {message}", file=sys.stderr)
    with suppress(OSError):
        _flush(sys.stderr)


def _flush(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:  # Python would try again as it exits, and change the exit code
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
