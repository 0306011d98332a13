"""Timing `ask` and `teach`. `speed.py` runs these."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from polyglance.benchmarks.xgqa import read_xgqa
from polyglance.models.catalog import ANSWERS

COMMAND = [sys.executable, "-m", "polyglance"]
TRANSFORMERS_SCRIPT = f"""
import sys
from PIL import Image
from transformers import BlipForQuestionAnswering, BlipProcessor
processor, model = (kind.from_pretrained("{ANSWERS.name}") for kind in (BlipProcessor, BlipForQuestionAnswering))
inputs = processor(Image.open(sys.argv[1]).convert("RGB"), sys.argv[2], return_tensors="pt")
print(processor.decode(model.generate(**inputs)[0], skip_special_tokens=True))
"""


def timed(call: Callable, *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def run(*arguments: object, **environment: str) -> dict[str, float]:
    """A whole process: its seconds and peak memory. The hub is off, so nobody pays for the network."""
    start = time.perf_counter()
    env = os.environ | {"HF_HUB_OFFLINE": "1"} | environment
    process = subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return {"seconds": time.perf_counter() - start, "peak GB": usage.ru_maxrss / 1e6}


def in_python(data: Path, count: int = 12) -> dict[str, float]:
    """Median seconds for one question on a new photo. The contestants take turns, so they share any drift."""
    import torch
    from PIL import Image
    from transformers import BlipForQuestionAnswering, BlipProcessor

    from polyglance import Answerer

    english, german = (read_xgqa(data / f"xgqa/{code}/dev.json") for code in ("en", "de"))
    pairs = list({item.image: (item, other) for item, other in zip(english, german, strict=True)}.values())[: count + 2]
    processor = BlipProcessor.from_pretrained(ANSWERS.name)
    plain, halved = (
        BlipForQuestionAnswering.from_pretrained(ANSWERS.name, dtype=d) for d in (torch.float32, torch.bfloat16)
    )

    def theirs(model: BlipForQuestionAnswering, photos: list[Path], questions: list[str]) -> None:
        images = [Image.open(photo).convert("RGB") for photo in photos]
        inputs = processor(images, questions, return_tensors="pt", padding=True).to(model.dtype)
        processor.batch_decode(model.generate(**inputs, max_new_tokens=20), skip_special_tokens=True)

    ours = {
        "polyglance, German": Answerer(),
        "polyglance, English": Answerer(),
        "polyglance, German, float32": Answerer(),
    }
    times: dict[str, list[float]] = {}
    for item, translated in pairs:
        photo, seconds = data / "xgqa/images" / item.image, {}
        seconds["transformers, documented"] = timed(theirs, plain, [photo], [item.question])
        seconds["transformers, bfloat16"] = timed(theirs, halved, [photo], [item.question])
        for name, answerer in ours.items():
            os.environ["POLYGLANCE_BFLOAT16"] = "0" if "float32" in name else "1"
            seconds[name] = timed(answerer.ask, photo, item.question if "English" in name else translated.question)
        for name, value in seconds.items():
            times.setdefault(name, []).append(value)
    del os.environ["POLYGLANCE_BFLOAT16"]
    batch = [data / "xgqa/images" / item.image for item in english[:16]], [item.question for item in english[:16]]
    batched = min(timed(theirs, halved, *batch) for _ in range(2)) / 16
    return {name: median(values[2:]) for name, values in times.items()} | {
        "transformers, bfloat16, 16 a batch": batched
    }


def by_command(data: Path) -> dict[str, dict[str, float]]:
    """Whole commands, start-up included. Each cold command counts its best of three."""
    german = read_xgqa(data / "xgqa/de/dev.json")
    photo, results = data / "xgqa/images" / german[0].image, {}
    cold = {
        "transformers script, English": [sys.executable, "-c", TRANSFORMERS_SCRIPT, photo, "What is in the picture?"],
        "ask, German": [*COMMAND, "ask", photo, "Was ist auf dem Bild?"],
        "--help": [*COMMAND, "--help"],
    }
    for name, arguments in cold.items():
        results[name] = min((run(*arguments) for _ in range(3)), key=lambda result: result["seconds"])
    results["ask, German, float32"] = run(*cold["ask, German"], POLYGLANCE_BFLOAT16="0")
    with tempfile.TemporaryDirectory() as scratch:
        for items in (german[: len(german) // 10], german):
            table = Path(scratch, f"{len(items)}.jsonl")
            table.write_text(
                "".join(json.dumps({"image": i.image, "question": i.question, "lang": "de"}) + "\n" for i in items)
            )
            result = run(*COMMAND, "ask", "--batch", table, "--images", data / "xgqa/images")
            results[f"ask --batch, {len(items)} rows"] = result | {"seconds a question": result["seconds"] / len(items)}
    return results


def teaching(data: Path) -> dict[str, dict[str, float]]:
    """Twenty steps of `teach`, set-up and scoring included, on a small and a ten times larger dictionary."""
    with tempfile.TemporaryDirectory() as scratch:
        return {
            f"teach {code}": run(
                *COMMAND, "teach", code, "--dictionary", data / f"languages/{code}/dictionary.tsv.gz",
                "--steps", 20, "--out", Path(scratch, code),
            )
            for code in ("sw", "es")
        }  # fmt: skip
