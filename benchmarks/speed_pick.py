"""The speed of `pick`: encoding large JPEGs, and a query over many cached photos. Prints JSON.

python benchmarks/speed_pick.py encoding data/coco/images --photos 32
python benchmarks/speed_pick.py query --photos 100000
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from speed_ask import timed

from polyglance import Picker
from polyglance.images import find_photos
from polyglance.models.catalog import MATCHING, model_folder
from polyglance.models.clip import ClipModel
from polyglance.pick.cache import SETTLED_NS, open_cache, stamps
from polyglance.pick.queries import PickQuery
from polyglance.processes import chunks

PHRASES = ("a red car on a wet street", "andromeda tree")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder for photos, with an empty cache in force."""
    with tempfile.TemporaryDirectory() as root, patch.dict(os.environ, POLYGLANCE_CACHE=f"{root}/cache"):
        (folder := Path(root, "photos")).mkdir()
        yield folder


def encoding_speed(source: Path, photos: int = 32) -> dict[str, float]:
    """Photos a second on 12-megapixel JPEGs, made from `source` with sensor-like noise. Models are loaded and warm."""
    from transformers import AutoModel
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    weights = model_folder(MATCHING.name, MATCHING.files)
    model, processor = AutoModel.from_pretrained(weights), AutoImageProcessor.from_pretrained(weights)
    noise = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)

    @torch.inference_mode()
    def with_transformers(paths: list[Path], batch: int, draft: bool = False) -> None:
        for part in chunks(paths, batch):
            images = [Image.open(path) for path in part]
            for image in images if draft else ():
                image.draft("RGB", (224, 224))
            model.get_image_features(**processor(images=images, return_tensors="pt").to(model.dtype))

    with scratch_folder() as folder:
        for number, path in enumerate(islice(find_photos(source), photos + 1)):
            pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR)) + noise
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=92)
        warm_up, *paths = sorted(folder.iterdir())
        picker = Picker(device="cpu")
        picker.index([warm_up])
        times = {"polyglance": timed(picker.index, paths)}
        with_transformers([warm_up], 1)
        times["documented loop"] = timed(with_transformers, paths, 1)
        model.vision_model.bfloat16()
        with_transformers([warm_up], 1)
        times["bfloat16 batches"] = timed(with_transformers, paths, 8)
        times["bfloat16 batches, reduced decoding"] = timed(lambda: with_transformers(paths, 8, draft=True))
        megabytes = median(path.stat().st_size for path in paths) / 1e6
    return {name: round(len(paths) / value, 2) for name, value in times.items()} | {"MB a photo": round(megabytes, 1)}


def _timed_queries(folder: Path, repeats: int) -> dict[str, object]:
    picker, report = Picker(device="cpu"), {}

    def stat_files() -> None:
        for path in find_photos(folder):
            os.stat(path)  # noqa: PTH116

    for phrase in PHRASES:
        picker.pick(phrase, folder)
        jobs = {
            "list and stat": stat_files,
            "encode the query": lambda phrase=phrase: picker.read(PickQuery(phrase)),
            "query": lambda phrase=phrase: picker.pick(phrase, folder),
        }
        rounds = [[timed(job) for job in jobs.values()] for _ in range(repeats)]
        stat, encode, whole = times = [median(column) for column in zip(*rounds, strict=True)]
        report[phrase] = {name: round(value, 3) for name, value in zip(jobs, times, strict=True)}
        report[phrase]["ratio"] = round(whole / (stat + encode), 2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return report | {"peak GB": round(peak / (1e9 if sys.platform == "darwin" else 1e6), 2)}


def query_speed(photos: int = 100_000, repeats: int = 5) -> dict[str, object]:
    """Median seconds, and a fresh process's peak memory. The files are empty and their cached vectors random."""
    with scratch_folder() as folder:
        for number in range(photos):
            path = folder / str(number // 1000) / f"{number}.jpg"
            path.parent.mkdir(exist_ok=True)
            path.touch()
        time.sleep(SETTLED_NS / 1e9)
        with open_cache(ClipModel().photo_identity) as cache:
            for paths in chunks(find_photos(folder), 1000):
                vectors = torch.nn.functional.normalize(torch.randn(len(paths), 768)).half().numpy()
                cache.store(
                    [(stamp, os.urandom(32), v.tobytes()) for stamp, v in zip(stamps(paths), vectors, strict=True)]
                )
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(_timed_queries, (folder, repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=["encoding", "query"])
    parser.add_argument("source", type=Path, nargs="?", help="For encoding: a folder of photos to enlarge.")
    parser.add_argument("--photos", type=int)
    given = parser.parse_args()
    if given.target == "encoding" and not given.source:
        parser.error("encoding needs a folder of photos")
    size = {"photos": given.photos} if given.photos else {}
    print(json.dumps(encoding_speed(given.source, **size) if given.source else query_speed(**size), indent=2))


if __name__ == "__main__":
    main()
