"""The manual's examples: every command must parse, and those on the sample photos run, as does all the Python."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from tiny import SAMPLES

from polyglance.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


COMMANDS = [
    shlex.split(re.split(r" [|>] ", found)[0], comments=True)
    for page in PAGES
    for block in blocks(page, "(?:sh|bash|console)")
    for found in re.findall(r"(?:^|[ /])polyglance ([a-z].*)", block.replace("\\\n", " "), re.MULTILINE)
]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "src/polyglance/samples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_commands_use_only_options_that_exist(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    assert {word for word in words if word.startswith("--")} <= known | {"--help"}


@pytest.mark.real
@pytest.mark.parametrize(
    "words", [w for w in COMMANDS if w[0] != "serve" and any("polyglance/samples" in word for word in w)], ids=" ".join
)
def test_commands_on_the_sample_photos_run(checkout, command, words):
    status, out, errors = command(*words)
    assert status == 0, errors
    assert out.strip()


@pytest.mark.real
def test_the_python_page_prints_what_it_says(checkout, capsys):
    program = "\n".join(blocks(ROOT / "docs/python.md", "python"))
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^\s)]+)\)", page.read_text("utf-8"))
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
