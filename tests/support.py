"""What many tests need."""

import json
import os
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import duckdb
import pytest
from typer.testing import CliRunner

import skewcheck
from skewcheck.cli.app import app

ROOT = Path(__file__).parent.parent


@cache
def _writer():
    """Kept, since starting DuckDB takes longer than most tests' queries."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "enable_external_file_cache": False})
    connection.execute("set timezone = 'UTC'")
    connection.execute("create macro x(v) as table select generate_subscripts(v, 1) id, unnest(v) x")
    return connection


def write(query, path):
    """Write a query's rows to a file; `x([...])` makes rows of `id` and `x`."""
    _writer().execute(f"copy ({query}) to '{path}'")
    return str(path)


def check_sql(serving, offline, key="id", **rules):
    """Check two sides given as SQL."""
    sides = write(serving, "serving.parquet"), write(offline, "offline.parquet")
    return skewcheck.check(*sides, key=key, **rules)


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def said(self):
        """Both streams, with wrapped lines rejoined."""
        return " ".join(f"{self.stdout} {self.stderr}".split())

    @property
    def json(self):
        return json.loads(self.stdout)


def cli(*arguments, env=None):
    """Run the command line in this process."""
    done = CliRunner().invoke(app, [str(argument) for argument in arguments], env=env, catch_exceptions=False)
    return Ran(done.exit_code, done.stdout, done.stderr)


def need_program(name, path=None):
    """A system program's path. Without it the test is skipped, except in CI."""
    if not (found := shutil.which(name, path=path)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found
