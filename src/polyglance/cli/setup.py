"""`polyglance languages` and `polyglance download`."""

from dataclasses import asdict

from rich.console import Console
from rich.table import Table

from polyglance.cli import options
from polyglance.cli.batch import print_json
from polyglance.errors import PolyglanceError
from polyglance.terminal import say
from polyglance.text import printable

_UNCUT = 10_000  # At the terminal's own width, a pack's path would be cut short.


def languages(as_json: options.Json = False, packs: options.Packs = None) -> None:
    """List the installed languages and the packs that serve them."""
    from polyglance.packs.finding import find_packs, for_task, taught_folder
    from polyglance.packs.languages import describe

    rows = [info for task in ("ask", "pick") for info in describe(find_packs(task, for_task(task, packs or ())), task)]
    if as_json:
        for info in rows:
            print_json(asdict(info))
        return
    table = Table("Task", "Code", "Name", "Method", "Pack", box=None)
    for info in rows:
        table.add_row(*(printable(cell or "") for cell in (info.task, info.code, info.name, info.method, info.pack)))
    Console(markup=False, emoji=False, width=_UNCUT).print(table)
    say("`pick` also uses the words of the `ask` packs, and tries any language. Add one with `polyglance teach`.")
    say(f"Taught packs are folders in {taught_folder()}. Copy one there to install it; delete it to remove it.")


def download() -> None:
    """Fetch the default models (3.5 GB) and WordNet, after which everything works offline."""
    from polyglance.models.catalog import DEFAULTS, model_folder
    from polyglance.pick.wordnet import download_wordnet, find_wordnet

    for model in DEFAULTS:
        say(f"{model.name} is in {model_folder(model.name, model.files)}.")
    try:
        say(f"WordNet is in {find_wordnet() or download_wordnet()}.")
    except PolyglanceError:
        say("The models are ready, and `pick` works without WordNet.")
        raise
