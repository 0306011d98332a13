"""`polyglance serve`."""

import signal
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from polyglance.cli import options
from polyglance.errors import PolyglanceError
from polyglance.pick.prompts import Glosses, Prompt
from polyglance.terminal import say

_PICK_PHOTOS_KEPT = 4096


def serve(
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    photos: Annotated[Path | None, Option(help="A folder of photos for pick to search and show.")] = None,
    token: Annotated[str | None, Option(envvar="POLYGLANCE_TOKEN", help="The secret that clients must send.")] = None,
    allow_origin: Annotated[list[str] | None, Option(help="Another site whose pages may call. Repeatable.")] = None,
    queue: Annotated[int, Option(min=1, help="How many requests of a kind may wait. Further ones get 503.")] = 64,
    keep_photos: Annotated[int, Option(min=0, help="How many photos stay encoded for follow-ups, 20 MB each.")] = 16,
    model: Annotated[str | None, Option(help="The model for ask: a hub name, folder or checkpoint file.")] = None,
    pick_model: Annotated[str | None, Option(help="The model for pick: a hub name or folder.")] = None,
    packs: options.Packs = None,
    device: options.Device = None,
    glosses: options.GlossSource = Glosses.wordnet,
    prompt: options.PromptStyle = Prompt.glossed,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    wordnet: options.WordnetFile = None,
) -> None:
    """Serve the web page and the HTTP API."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise PolyglanceError('The server is an extra. In the checkout, run `pip install ".[serve]"`.')

    from polyglance.packs.finding import find_packs, for_task
    from polyglance.server.access import Access
    from polyglance.server.gallery import Gallery
    from polyglance.server.listening import listen, page_url

    access = Access.for_host(host, token, tuple(allow_origin or ()))
    gallery = Gallery(photos) if photos else None
    named = {task: for_task(task, packs or ()) for task in ("ask", "pick")}
    with listen(host, port) as listener:
        say("Loading the models.")

        from polyglance.ask.answerer import Answerer
        from polyglance.server.app import Server
        from polyglance.server.service import Service

        answerer = Answerer(model, named["ask"], device, keep_photos)
        glossing = options.Glossing(glosses, prompt, llm_url, llm_model, wordnet)
        picker = glossing.picker(pick_model, named["pick"], device, _PICK_PHOTOS_KEPT)
        with closing(Service(answerer, picker, find_packs("pick", named["pick"]), gallery, queue)) as service:
            service.warm_up()
            server = Server(service, access)
            address, port = listener.getsockname()[:2]
            # uvicorn raises the signal again once it has stopped. Being told to stop is no failure.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                # A token that the user chose stays out of the log.
                say(f"Ready at {page_url(address, port, None if token else access.token)}", "bold green")
                say("Press Ctrl-C to stop.")
                server.run([listener])
