import json

from interrupting import run_command
from launching import launch_two
from PIL import Image


def test_two_processes_print_and_predict_exactly_what_one_does(tiny_blip, tmp_path):
    """An odd number of photos leaves one process idle in the last round."""
    (tmp_path / "images").mkdir()
    questions = {}
    for photo in range(5):
        Image.new("RGB", (30, 20), (60 * photo, 90, 0)).save(tmp_path / f"images/{photo}.jpg")
        for thing, answer in (("cat", "red"), ("table", "blue"), ("big dog", "red")):
            questions[f"{photo} {thing}"] = {
                "question": f"What color is the {thing}?",
                "answer": answer,
                "imageId": photo,
            }
    (tmp_path / "dev_en.json").write_text(json.dumps(questions))
    (tmp_path / "answers.txt").write_text("red\nblue\n")
    arguments = ["eval", "xgqa", tmp_path / "dev_en.json", "--answers", tmp_path / "answers.txt", "--json"]
    arguments += ["--model", tiny_blip[0], "--predictions"]
    status, alone, _ = run_command(*arguments, tmp_path / "one.jsonl")
    assert (status, json.loads(alone)["languages"]["en"]["questions"]) == (0, 15)
    assert launch_two(*arguments, tmp_path / "two.jsonl") == alone
    assert (tmp_path / "two.jsonl").read_text() == (tmp_path / "one.jsonl").read_text()
