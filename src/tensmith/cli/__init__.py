"""The `tensmith` command. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

import typer

from tensmith.cli import bench, info, running, show, tuning
from tensmith.cli.console import say
from tensmith.errors import Error

_DEBUG = "TENSMITH_TRACEBACK"
# How the library's messages name what is an option here.
_OPTIONS = {"shapes=": "--shape", "constants=": "--constant", "prefix=": "--prefix"}

app = typer.Typer(
    help="""Compiles ONNX models to native code, and shows what it did.

    MODEL is an .onnx file, or a .tsm that `compile` wrote. Start with:

    \b
      tensmith demo                                     check that it works here
      tensmith bench model.onnx --against onnxruntime   how fast is it, and is it right?
      tensmith explain model.onnx -o report.html        where does the time go?
      tensmith compile model.onnx -o model.tsm          keep the result

    `tensmith COMMAND --help` has examples for each command.
    """,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (
    running.run, running.compile, bench.bench, show.show, bench.explain, tuning.tune, info.demo,
    info.info,
):  # fmt: skip
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", help="Show the version and exit."),
) -> None:
    if version or context.invoked_subcommand is None:
        print(info.version() if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 for a failure, 2 for a wrong command line, and 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return int(app(arguments, prog_name="tensmith", standalone_mode=False) or 0)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        say(f"error: {' '.join(getattr(error, 'format_message', error.__str__)().split())}")
        say(f"See `{context.command_path if context else 'tensmith'} --help`.")
        return 2
    except Exception as error:
        if os.environ.get(_DEBUG):
            raise
        first, *rest = _describe(error).splitlines() or [type(error).__name__]
        say(f"error: {first}")
        if rest:
            say("  " + "; ".join(line.strip() for line in rest if line.strip()))
        return 1


def _describe(error: Exception) -> str:
    match error:
        case OSError(filename=str(name), strerror=str(problem)):
            return f"{name}: {problem}"
        case Error() | OSError() | MemoryError():
            return re.sub("|".join(_OPTIONS), lambda found: _OPTIONS[found[0]], str(error))
    fault = " ".join(f"{type(error).__name__}: {error}".split())
    return f"{fault}\nThis is a fault in Tensmith. Set {_DEBUG}=1 to see where."
