"""Options that several commands share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from polyglance.pick.prompts import Glosses, Prompt

if TYPE_CHECKING:
    from polyglance.pick.picker import Picker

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

GlossSource = Annotated[Glosses, Option("--glosses", help="Where the meaning of the ambiguous word comes from.")]
PromptStyle = Annotated[
    Prompt, Option("--prompt", help="Search for the English and its gloss, the phrase and its gloss, or the phrase.")
]
LlmUrl = Annotated[str | None, Option("--llm-url", help="An OpenAI-compatible endpoint. Its key: OPENAI_API_KEY.")]
LlmModel = Annotated[str | None, Option("--llm-model", help="The chat model's name there.")]
WordnetFile = Annotated[Path | None, Option("--wordnet", help="An Open Multilingual Wordnet file for the language.")]


@dataclass(frozen=True)
class Glossing:
    """The options that decide how a phrase is read, in `pick`, `eval` and `serve`."""

    glosses: Glosses
    prompt: Prompt
    llm_url: str | None
    llm_model: str | None
    wordnet: Path | None

    def picker(self, model: str | None, packs: list[Path] | None, device: str | None, keep_photos: int = 0) -> "Picker":
        from polyglance.pick.picker import Picker

        return Picker(model, packs or (), device, progress=True, keep_photos=keep_photos, **asdict(self))
