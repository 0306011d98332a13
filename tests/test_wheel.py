import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.real
def test_the_wheel_is_small_and_answers_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size <= 45e6
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", wheel], check=True
    )
    program = (
        "import polyglance as p; from polyglance.teaching.template import phrasebook_template as t; t(5); "
        "print(p.__file__, p.Answerer().ask('site/polyglance/samples/cat.jpg', 'Welches Tier ist das?').answer)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert printed.split() == [str(tmp_path / "site/polyglance/__init__.py"), "Katze"]
