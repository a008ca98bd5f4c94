"""The manual is held to the product."""

import re
import shlex
import shutil
import typing
from pathlib import Path

import pytest
import typer.main
import yaml
from pydantic import BaseModel

from skewcheck.cli.app import app
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.model import Result
from skewcheck.rules.load import load_rules
from skewcheck.rules.model import Rules
from tests.support import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def words_in_code(*pages):
    return {
        word
        for page in pages
        for code in re.findall(r"`([^`\n]+)`", page.read_text())
        for word in re.findall(r"[\w-]+", code)
    }


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from keys_of(field.annotation)
    for argument in typing.get_args(annotation):
        yield from keys_of(argument)


def test_every_rules_key_is_described():
    assert set(keys_of(Rules)) - words_in_code(*PAGES) == set()
    assert Rules.model_fields.keys() - words_in_code(ROOT / "docs/rules.md") == set()


def test_every_main_field_of_the_result_is_described():
    fields = {name for model in (Result, Finding, FeatureResult) for name in model.model_fields}
    assert fields - words_in_code(ROOT / "docs/result.md") == set()


def test_every_command_has_its_flags_described_and_no_others():
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", (ROOT / "docs/commands.md").read_text(), re.S | re.M))
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        assert set(re.findall(r"--[a-z][a-z-]*", sections[name])) == flags, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name)
def test_rules_shown_are_valid(page):
    for block in blocks(page, "yaml"):
        settings = yaml.safe_load(block)
        # The others are GitHub workflows and their steps.
        if isinstance(settings, dict) and "jobs" not in settings:
            recomputed = {"sql": "features.sql"} if "max_lag" in block else "o"
            needed = {"serving": "s", "offline": recomputed, "key": "id", "time": "ts"}
            Path("base.yaml").touch()
            Path("rules.yaml").write_text(block)
            assert load_rules("rules.yaml", {key: value for key, value in needed.items() if key not in settings}).name


def commands_of(page, language="sh"):
    lines = (line for block in blocks(page, language) for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("skewcheck ")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_commands_shown_run_in_the_demos_folder(page, demo_folder):
    shutil.copytree(demo_folder, ".", dirs_exist_ok=True)
    for command in commands_of(page):
        ran = cli(*command)
        assert ran.status in (0, 1), f"{command}: {ran.said}"


def test_commands_that_need_a_service_at_least_parse():
    commands = typer.main.get_command(app).commands
    shown = [command for page in PAGES for command in commands_of(page, "console")]
    assert shown
    for name, *arguments in shown:
        commands[name].make_context(name, arguments)
