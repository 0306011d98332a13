"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Model = Annotated[str | None, Option("--model", help="A model's hub name, folder or checkpoint file.")]
Packs = Annotated[list[Path] | None, Option("--pack", help="A pack to use before the installed ones. Repeatable.")]
Device = Annotated[str | None, Option("--device", help="cpu, cuda, cuda:1 or mps. Default: the best one here.")]
Lang = Annotated[str | None, Option("--lang", help="The language's code. Default: detect it.")]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Images = Annotated[Path | None, Option("--images", help="The folder that photo names are relative to.")]
Batch = Annotated[Path | None, Option("--batch", help="A JSON Lines, CSV or TSV file with one request a row.")]
Out = Annotated[
    Path | None, Option("--out", help="Write JSON Lines here, or CSV for a .csv name. An interrupted run resumes.")
]
