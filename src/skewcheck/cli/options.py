"""Flags that several commands take. Each overrides the rules key of the same name."""

from typing import Annotated

from typer import Option

Serving = Annotated[str | None, Option(metavar="SRC", help="The serving log: a file, folder, glob or URL.")]
Offline = Annotated[str | None, Option(metavar="SRC", help="The offline features.")]
Key = Annotated[str | None, Option(metavar="A,B", help="Columns that pair two rows. With none, distributions decide.")]
Time = Annotated[str | None, Option(metavar="COLUMN", help="The time of each request.")]
Entities = Annotated[str | None, Option(metavar="A,B", help="What the features describe, such as user_id.")]
Segments = Annotated[str | None, Option(metavar="A,B", help="Columns to slice by.")]
Ignore = Annotated[str | None, Option(metavar="A,B", help="Columns that are not features; globs work.")]
Expect = Annotated[str | None, Option(metavar="SIDE", help="The side that must be matched: both, serving or offline.")]
Date = Annotated[str | None, Option(metavar="DAY", help="Names the run and fills {date}. Default: yesterday, UTC.")]
Sample = Annotated[str | None, Option(metavar="N", help="Check a share (0.01) or a number (50000) of requests.")]
MemoryLimit = Annotated[str | None, Option(metavar="SIZE", help="For the whole process, such as 2GB.")]
SpillFolder = Annotated[str | None, Option(metavar="DIR", help="Where what does not fit in memory goes.")]
Engine = Annotated[str | None, Option(metavar="NAME", help="duckdb or spark.")]
Out = Annotated[str | None, Option(metavar="DIR", help="Default: reports/<name>/<date>/.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else, on standard output.")]
NoAlert = Annotated[bool, Option("--no-alert", help="Send nothing.")]
