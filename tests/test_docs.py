"""The manual is held to the product."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import typer.main
import yaml
from pydantic import BaseModel

from skewcheck.cli.app import app
from skewcheck.impact.metrics import REGISTER
from skewcheck.result.diagnosis import CauseKind
from skewcheck.result.diff import RunDiff
from skewcheck.result.experiment import Experiment
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.gate import Gate
from skewcheck.result.health import Health
from skewcheck.result.history import History
from skewcheck.result.model import Result
from skewcheck.rules.load import load_rules
from skewcheck.rules.model import Rules
from tests.support import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*/README.md"))
# Each goes on from the files and runs that those before it left.
TASKS = [ROOT / f"docs/{name}.md" for name in ("logging", "finding-a-bug", "proving-a-fix", "nightly", "releasing")]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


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


@pytest.mark.parametrize("model", [Result, Finding, FeatureResult, Gate, RunDiff, History, Health, Experiment])
def test_every_main_field_of_the_result_is_described(model):
    stored = {name for name, field in model.model_fields.items() if not field.exclude}
    assert stored - words_in_code(ROOT / "docs/result.md") == set()


def test_every_cause_and_metric_is_described():
    assert set(typing.get_args(CauseKind)) - words_in_code(ROOT / "docs/causes.md") == set()
    assert REGISTER.keys() - words_in_code(ROOT / "docs/impact.md") == set()


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/README.md").read_text()))
    assert {page.name for page in PAGES} - linked == {"README.md"}


def test_pages_that_the_code_names_exist():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("src/**/*.html"), *ROOT.glob("rules/*"), ROOT / "pyproject.toml"]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_every_command_has_its_flags_described_and_no_others():
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", (ROOT / "docs/commands.md").read_text(), re.S | re.M))
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        assert set(re.findall(r"--[a-z][a-z-]*", sections[name])) == flags, name


@pytest.mark.parametrize("page", [*PAGES, *EXAMPLES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor


@pytest.mark.parametrize("page", [page for page in PAGES + EXAMPLES if blocks(page, "yaml")], ids=name_of)
def test_rules_shown_are_valid(page):
    for block in blocks(page, "yaml"):
        settings = yaml.safe_load(block)
        # A list is the steps of a GitHub workflow. Rules that extend others are run with their page.
        if isinstance(settings, dict) and "extends" not in settings:
            recomputed = {"sql": "features.sql"} if "max_lag" in block else "o"
            needed = {"serving": "s", "offline": recomputed, "key": "id", "time": "ts"}
            Path("rules.yaml").write_text(block)
            assert load_rules("rules.yaml", {key: value for key, value in needed.items() if key not in settings}).name


def commands_of(page, language="sh"):
    lines = (line for block in blocks(page, language) for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("skewcheck ")]


def assert_shows(shown, printed):
    """Each part between lines of `...` must be printed, in order. Estimates may differ with a library's version."""

    def plain(text):
        return re.sub(r"\d+\.\d+", "#", " ".join(text.split()))

    rest = plain(printed)
    for part in re.split(r"^\.\.\.$", shown, flags=re.M):
        _, found, rest = rest.partition(plain(part))
        assert found, f"{part}\nis not in\n{printed}"


def run(line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = shlex.split(line, comments=True)
    ran = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, encoding="utf-8")
    assert ran.returncode in ((0, 1) if command[0] == "skewcheck" else (0,)), f"{line}\n{ran.stdout}{ran.stderr}"
    return ran.stdout


def follow(page):
    """Does as a reader would: saves each block that names a file, applies the diffs, and runs the commands."""
    printed = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        named = re.match(r"(?:#|--) (\w+\.\w+)\n", block)
        if language == "sh":
            printed = "".join(map(run, block.splitlines()))
        elif language == "text":
            assert_shows(block, printed)
        elif language == "diff":
            before, after = (line[1:] for line in block.splitlines()[1:])
            Path(named[1]).write_text(Path(named[1]).read_text().replace(before, after))
        elif named:
            Path(named[1]).write_text(block)


def test_the_readme_shows_what_the_demo_prints(played_demo):
    assert_shows(blocks(ROOT / "README.md", "text")[0], played_demo[1])


def test_the_tasks_can_be_followed_in_turn(demo_folder):
    shutil.copytree(demo_folder, ".", dirs_exist_ok=True)
    for page in TASKS:
        follow(page)


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page) and page not in TASKS], ids=name_of)
def test_commands_shown_run_in_the_demos_folder(page, demo_folder):
    shutil.copytree(demo_folder, ".", dirs_exist_ok=True)
    for command in commands_of(page):
        ran = cli(*command)
        assert ran.status in (0, 1), f"{command}: {ran.said}"


def test_commands_that_need_a_service_at_least_parse():
    commands = typer.main.get_command(app).commands
    shown = [command for page in PAGES + EXAMPLES for command in commands_of(page, "console")]
    assert shown
    for name, *arguments in shown:
        commands[name].make_context(name, arguments)
