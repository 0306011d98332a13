"""Every speed figure, beside `transformers`, in one run: python benchmarks/speed.py data [--only ask]

Run it on an otherwise idle machine. Each part prints one JSON object.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import load_http
import speed_ask
import speed_pick
import typer


def over_http(data: Path) -> dict:
    photos = [path.read_bytes() for path in sorted((data / "coco/images").glob("*.jpg"))[:24]]
    with load_http.serving() as (url, _):
        return {"overhead": load_http.http_overhead(url, photos), "follow-up": load_http.follow_up(url, photos)}


def pick_by_command(data: Path) -> dict:
    """The first command encodes the photos and the second finds them cached, at two sizes."""
    photos, results = sorted((data / "coco/images").glob("*.jpg")), {}
    for count in (20, 200):
        with speed_pick.scratch_folder():
            for state in ("new", "cached"):
                results[f"{count} photos, {state}"] = speed_ask.run(
                    *speed_ask.COMMAND, "pick", "a red bus", *photos[:count]
                )
    return results


def main(data: Path, only: str = "") -> None:
    """`--only` takes the start of some parts' names."""
    parts = {
        "ask in Python": (speed_ask.in_python, data),
        "ask by command": (speed_ask.by_command, data),
        "ask over HTTP": (over_http, data),
        "pick, encoding": (speed_pick.encoding_speed, data / "coco/images"),
        "pick, 100,000 cached": (speed_pick.query_speed, 100_000),
        "pick by command": (pick_by_command, data),
        "teach by command": (speed_ask.teaching, data),
    }
    for name, (part, argument) in parts.items():
        if name.startswith(only):
            # A fresh process for each part, since a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(json.dumps({name: pool.submit(part, argument).result()}), flush=True)


if __name__ == "__main__":
    typer.run(main)
