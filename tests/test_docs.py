"""Every example in the manual runs, in order, in an empty folder."""

import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

from fsim_jax.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```(python|console|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in examples(page):
        if file := re.match(r"# (\S+\.(?:py|toml))\n", code):
            Path(file[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, names)
        else:
            assert language == "console"
            for command in re.findall(r"^\$ fsim (.*)", code, re.M):
                arguments, _, target = command.partition(" > ")
                capsys.readouterr()
                assert run(shlex.split(arguments)) == 0, capsys.readouterr().err
                if target:
                    Path(target).write_text(capsys.readouterr().out, encoding="utf-8")
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
