"""The README and the manual, held against the product."""

import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import click
import pytest

from pgdrain.config import JobSpec, Limits, Policy, Subject, parse
from pgdrain_cli.main import pgdrain

ROOT = Path(__file__).parents[2]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [
        ROOT / "README.md",
        *sorted(ROOT.glob("docs/**/*.md")),
        *ROOT.glob("examples/*.md"),
    ]
}
REFERENCE = PAGES[ROOT / "docs/reference.md"]


def blocks(language, text):
    return re.findall(rf"^ *```{language}\n(.*?)```", text, re.DOTALL | re.MULTILINE)


def command_lines(program, text):
    """Those in code blocks, and those with arguments in backticks."""
    code = "\n".join([*blocks("sh", text), *re.findall(r"^    .*", text, re.MULTILINE)])
    in_blocks = re.findall(rf"^ *({program} .*)$", code, re.MULTILINE)
    return in_blocks + re.findall(rf"`({program} [^`]+)`", text)


def everywhere(find, what):
    return sorted({found for text in PAGES.values() for found in find(what, text)})


def first_cells(text):
    return " ".join(re.findall(r"^\| (`.*?) \|", text, re.MULTILINE))


def leaf_commands(group=pgdrain, path=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from leaf_commands(command, f"{path}{name} ")
        else:
            yield path + name, command


@pytest.mark.parametrize("text", everywhere(blocks, "toml"), ids=lambda text: text.split()[0])
def test_each_config_example_is_valid(text):
    assert parse(tomllib.loads(text)) != parse({})


@pytest.mark.parametrize("line", everywhere(command_lines, "pgdrain"))
def test_each_command_example_parses(line):
    line = re.sub(r"\b(ID|N)\b", "1", line).partition(" > ")[0]
    command, words = pgdrain, shlex.split(line, comments=True)[1:]
    while isinstance(command, click.Group):
        is_named = words and words[0] in command.commands
        command = command.commands[words.pop(0) if is_named else command.default]
    # Prose may name a command alone, or with one of its options and no value.
    if words and words not in [[name] for one in command.params for name in one.opts]:
        command.make_context(line, words)


@pytest.mark.parametrize("line", everywhere(command_lines, "make"))
def test_each_make_example_has_its_target(line):
    words = shlex.split(line, comments=True)

    assert subprocess.run([*words, "--dry-run"], cwd=ROOT, capture_output=True).returncode == 0


def test_the_reference_names_every_key_command_option_and_receipt_field(project):
    named = first_cells(REFERENCE)
    usages = first_cells(REFERENCE.split("\n## Commands")[1].split("\n## ")[0])
    project.table(expired=1, live=0)
    project.policy()
    keys = [*Policy.__struct_fields__, *JobSpec.__struct_fields__, *Limits.__struct_fields__]
    keys += Subject.__struct_fields__

    assert [key for key in [*keys, *project.run()] if f"`{key}`" not in named] == []
    for name, command in leaf_commands():
        (usage,) = re.findall(rf"`{name}(?: [^`]*)?`", usages)
        options = {p.opts[0] for p in command.params if isinstance(p, click.Option)}
        assert set(re.findall(r"--[\w-]+", usage)) == options - {
            "--config",
            "--dsn",
            "--json",
            "--stack",
            "--database",
            "--all-databases",
        }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
        assert not anchor or anchor in anchors, f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[^)#]*\.md)\)", PAGES[ROOT / "README.md"]))

    assert listed == {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")}
