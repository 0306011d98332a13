"""The `polyglance` command. Each subcommand imports its models inside its function, so `--help` stays instant."""

import io
import sys
import warnings
from typing import Annotated

import typer

from polyglance.cli.ask import ask
from polyglance.cli.evaluate_ask import grounding, xgqa
from polyglance.cli.evaluate_pick import retrieval, semeval
from polyglance.cli.pick import pick
from polyglance.cli.senses import senses
from polyglance.cli.serve import serve
from polyglance.cli.setup import download, languages
from polyglance.cli.teach import teach, template
from polyglance.errors import PolyglanceError
from polyglance.terminal import say

app = typer.Typer(
    help="Ask about a photo, or pick the right one, in your own language.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
app.command()(ask)
app.command()(pick)
app.command()(teach)
app.command()(senses)
app.command()(serve)
app.command()(template)
app.command()(languages)
app.command()(download)
evaluate = typer.Typer(help="Score a benchmark.", no_args_is_help=True)
evaluate.command()(xgqa)
evaluate.command()(grounding)
evaluate.command()(semeval)
evaluate.command()(retrieval)
app.add_typer(evaluate, name="eval")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("polyglance", version("polyglance"))
        raise typer.Exit


@app.callback()
def _own_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A pipe on Windows would otherwise refuse most of our languages.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # The error that follows says it better.
    try:
        app(prog_name="polyglance")
    except PolyglanceError as error:
        say(f"Error: {error}", "red")
        sys.exit(1)
    except OSError as error:
        say(f"Error: {error.filename or 'a file'} could not be used: {error.strerror or error}.", "red")
        sys.exit(1)
