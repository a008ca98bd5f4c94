"""skewcheck's own SQL, laid out for reading. Only white space changes.

A parser would do this too, but importing one adds a third to the time of a small check.
"""

import re

ENGINES = {"duckdb": "DuckDB", "spark": "Spark"}
_QUOTED = {
    "duckdb": r"""\be'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$""",
    "spark": r"""\br'[^']*'|\br"[^"]*"|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""",
}
_CLAUSES = (
    "select|(?<!distinct )from|where|group by|having|qualify|order by|limit|union"
    "|(?:(?:left|full|anti|semi|cross|asof) )*join"
)
_MARKS = (
    r"|--[^\n]*|/\*.*?\*/"
    r"|(?P<query>\((?=select |with ))|(?P<open>[(\[{]|\bcase\b)|(?P<close>[)\]}]|\bend\b)|(?P<comma>, )"
    rf"|[ \n](?P<clause>{_CLAUSES})(?= )| (?P<step>on|and|or(?! replace)|when|else)(?= )"
)


def lay_out(sql: str, engine: str) -> str:
    """Returns the SQL with a line for each clause, column and condition. The user's own lines stay as they are."""
    # What each open bracket is. One that is followed by a line break holds the user's text.
    opened: list[str] = []

    def spaced(found: re.Match[str]) -> str:
        text, kind = found[0], found.lastgroup
        is_users, inner = "user" in opened, opened[-1] if opened else "query"
        indent = "\n" + "  " * (2 * opened.count("query") + opened.count("case"))
        if kind in ("query", "open"):
            opened.append("user" if sql.startswith("\n", found.end()) else "case" if text == "case" else kind)
            return f"({indent}    " if kind == "query" and not is_users else text
        if kind == "close" and opened:
            return f"{indent[:-4]})" if opened.pop() == "query" and not is_users else text
        if is_users:
            return text
        if kind == "clause" and inner == "query":
            return indent + found[kind]
        if kind == "comma" and inner == "query":
            return f",{indent}  "
        return f"{indent}  {found[kind]}" if kind == "step" and inner in ("query", "case") else text

    return re.sub(_QUOTED[engine] + _MARKS, spaced, sql, flags=re.DOTALL | re.IGNORECASE)
