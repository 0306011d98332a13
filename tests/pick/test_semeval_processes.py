import json
import shutil

from interrupting import run_command
from launching import launch_two

from polyglance.files import cache_folder


def test_two_processes_print_and_rank_exactly_what_one_does(tiny, tmp_path, paint):
    """Both the photos and the phrases make three parts, which do not deal out evenly."""
    names = [paint(tmp_path / "images" / f"{number}.bmp", number).name for number in range(67)]
    rows = [["goose", f"goose {number}", *names[3 * number :][:10]] for number in range(20)]
    (tmp_path / "en.data.txt").write_text("".join("\t".join(row) + "\n" for row in rows))
    (tmp_path / "en.gold.txt").write_text("".join(f"{row[5]}\n" for row in rows))
    arguments = ["eval", "semeval", tmp_path / "en.data.txt", "--images", tmp_path / "images", "--json"]
    arguments += ["--model", tiny, "--glosses", "none", "--out"]
    status, alone, _ = run_command(*arguments, tmp_path / "one")
    assert (status, json.loads(alone)["total"]["scored"]) == (0, 20)
    shutil.rmtree(cache_folder())
    assert launch_two(*arguments, tmp_path / "two") == alone
    assert (tmp_path / "two/prediction.en.txt").read_text() == (tmp_path / "one/prediction.en.txt").read_text()
