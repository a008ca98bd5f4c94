"""The user's SQL as text: where each parsed node is in it, and how to change it there and nowhere else."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import sqlglot
from sqlglot import TokenType, exp

from skewcheck.diagnose.sql_lineage import Node
from skewcheck.result.edit import Change

# In a template, the text that is being wrapped.
HOLE = "\0"
# A node has at most this many tokens on each side of its outermost names and literals, brackets aside.
_REACH = 16
# A shorter piece, such as `<`, means nothing without its line.
_SHORTEST_PIECE = 8
_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1, TokenType.CASE: 1, TokenType.END: -1}
_AFTER_A_JOIN = {
    *("JOIN", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "ASOF", "SEMI", "ANTI", "NATURAL", "POSITIONAL", "COMMA"),
    *("WHERE", "GROUP_BY", "HAVING", "QUALIFY", "WINDOW", "ORDER_BY", "LIMIT", "UNION", "EXCEPT", "INTERSECT"),
    "SEMICOLON",
}


class NotLocatedError(Exception):
    """A node's place in the text could not be found, so it cannot be edited."""


class Patch(NamedTuple):
    start: int
    end: int
    # Replaces the text from `start` to `end`. That text, with any patches inside it, fills each `HOLE`.
    template: str
    # The `id` of the node that it changes.
    anchor: int = 0
    # Of patches to the same text, the higher layer goes outside.
    layer: int = 0
    # Whether it reads rows of other entities than the query did, so that narrowed tables will not do.
    widens: bool = False


class SqlText:
    """sqlglot places only names and literals, so a node's span is the tokens around them that parse to it."""

    def __init__(self, text: str, dialect: str) -> None:
        self.text, self._dialect = text, sqlglot.Dialect.get_or_raise(dialect)
        self._tokens = self._dialect.tokenize(text)
        self._token_at = {token.start: place for place, token in enumerate(self._tokens)}
        self._ranges: dict[int, range | None] = {}

    def of(self, node: Node) -> str:
        """Returns a node as the user wrote it."""
        start, end = self._span(self._range(node))
        return self.text[start:end]

    def edited(self, node: Node, patches: Iterable[Patch]) -> str:
        """Returns a node with the patches inside it made."""
        return self.patched(patches, *self._span(self._range(node)))

    def shown(self, node: Node) -> str:
        """Returns a node as the user wrote it, on one line and without comments."""
        tokens = [self._tokens[place] for place in self._range(node)]
        gaps = ["", *(" " * (after.start > before.end + 1) for before, after in pairwise(tokens))]
        return "".join(gap + self.text[token.start : token.end + 1] for gap, token in zip(gaps, tokens, strict=True))

    def replace(self, node: Node, template: str) -> list[Patch]:
        start, end = self._span(self._range(node))
        patches = [Patch(start, end, template, id(node), int(HOLE in template))]
        if isinstance(node, exp.Column) and isinstance(node.parent, exp.Select) and not node.is_star:
            # It was its own name.
            patches.append(Patch(start, end, f"{HOLE} as {self.of(node.this)}", id(node), 2))
        return patches

    def replace_all(self, nodes: Iterable[Node], template: str) -> list[Patch]:
        return [patch for node in nodes for patch in self.replace(node, template)]

    def extend(self, node: Node, suffix: str) -> list[Patch]:
        """Returns patches that put an operator and operand after a node, with brackets where they are needed."""
        is_time_sum = isinstance(node.parent, exp.Add | exp.Sub) and node.arg_key == "this"
        binds = isinstance(node.parent, exp.Binary | exp.Neg | exp.Cast | exp.AtTimeZone)
        template = f"({HOLE}){suffix}" if isinstance(node, exp.Binary) else f"{HOLE}{suffix}"
        is_loose = binds and not is_time_sum and not isinstance(node.parent, exp.Predicate)
        return self.replace(node, f"({template})" if is_loose else template)

    def conjoin(self, condition: Node, extra: str) -> list[Patch]:
        return self.replace(
            condition, f"({HOLE}) and {extra}" if isinstance(condition, exp.Or) else f"{HOLE} and {extra}"
        )

    def drop_conjunct(self, node: Node) -> list[Patch]:
        if not (isinstance(node.parent, exp.And) and node.arg_key == "expression"):
            return self.replace(node, "true")
        tokens = self._range(node)
        start, end = self._span(range(tokens.start - 1, tokens.stop))
        return [Patch(len(self.text[:start].rstrip(" ")), end, "", id(node))]

    def drop_item(self, item: Node) -> Patch:
        """Returns the patch that takes an item other than the first out of a SELECT, with the comma before it."""
        comma, last = self._range(item.unalias()).start - 1, self._range(item.args.get("alias") or item)
        if self._tokens[comma].token_type != TokenType.COMMA:
            raise NotLocatedError
        return Patch(*self._span(range(comma, last.stop)), " ")

    def replace_word(self, node: Node, words: Iterable[str], new: str) -> list[Patch]:
        """Returns the patch that replaces a node's own keyword, operator or function name, in the user's case."""
        wanted, depth = {word.lower() for word in words}, 0
        for place in self._range(node):
            token = self._tokens[place]
            written = self.text[token.start : token.end + 1]
            if depth == 0 and written.lower() in wanted:
                return [Patch(token.start, token.end + 1, new.upper() if written.isupper() else new, id(node))]
            depth += _DEPTH.get(token.token_type, 0)
        raise NotLocatedError

    def replace_nearby(self, name: Node, word: str, new: str, step: int, anchor: Node) -> list[Patch]:
        """Returns the patch that replaces the nearest `word` before (step -1) or after (step 1) a node."""
        tokens = self._leaves(name)
        first = (min(tokens) if step < 0 else max(tokens)) if tokens else -1
        for place in range(first, first + step * _REACH, step):
            if tokens and 0 <= place < len(self._tokens) and (token := self._tokens[place]).text.lower() == word:
                return [Patch(token.start, token.end + 1 + (not new), new, id(anchor))]
        raise NotLocatedError

    def replace_phrase(self, after: Node, phrase: str, new: str) -> list[Patch]:
        """Returns the patch that replaces some keywords, which follow a node inside the same brackets."""
        words, first = phrase.split(), self._range(after).stop
        for place in range(first, min(first + 2 * _REACH, len(self._tokens))):
            tokens = self._tokens[place : place + len(words)]
            if [token.text.lower() for token in tokens] == words:
                return [Patch(tokens[0].start, tokens[-1].end + 1, new, id(after))]
        raise NotLocatedError

    def function_name(self, node: Node) -> str:
        return self._tokens[self._range(node).start].text.lower()

    def replace_table(self, table: Node, template: str) -> list[Patch]:
        """Returns the patch that puts a query or another name in a table's place, under the same alias."""
        start, end = self._span(self._range(table.this))
        patches = [Patch(start, end, template, id(table), int(HOLE in template))]
        return patches if table.alias else [*patches, Patch(start, end, f"{HOLE} {self.text[start:end]}", id(table), 2)]

    def body(self, cte: Node) -> tuple[int, int]:
        """Returns the span inside a CTE's brackets."""
        place = self._range(cte.args["alias"].this).start
        while self._tokens[place].token_type != TokenType.ALIAS:
            place += 1
        while self._tokens[place].token_type != TokenType.L_PAREN:
            place += 1
        return self._tokens[place].end + 1, self._tokens[self._closing(place)].start

    def drop_join(self, join: Node) -> Patch:
        if not (leaves := self._leaves(join)):
            raise NotLocatedError
        first, depth = min(leaves), 0
        while self._tokens[first].token_type not in (TokenType.JOIN, TokenType.COMMA):
            first -= 1
        last = first + 1
        while self._tokens[first - 1].token_type.name in {*_AFTER_A_JOIN, "OUTER"} - {"COMMA"}:
            first -= 1
        while last < len(self._tokens):
            kind = self._tokens[last].token_type
            depth += _DEPTH.get(kind, 0)
            if depth < 0 or (depth == 0 and last > max(leaves) and kind.name in _AFTER_A_JOIN):
                break
            last += 1
        return Patch(*self._span(range(first, last)), " ")

    def patched(self, patches: Iterable[Patch], start: int = 0, end: int | None = None) -> str:
        """Returns the text, or a part of it, with the patches made. A patch inside replaced text has no effect."""
        end = len(self.text) if end is None else end
        inside = {patch for patch in patches if start <= patch.start and patch.end <= end}
        return self._render(sorted(inside, key=lambda p: (p.start, -p.end, -p.layer, p.template)), start, end)

    def changes(self, patches: Sequence[Patch]) -> list[Change]:
        """Returns a piece of a line for each patch, or whole lines where a piece would be unclear."""
        blocks: list[list[int]] = []
        for patch in sorted(patches):
            if blocks and "\n" not in self.text[blocks[-1][1] : patch.start]:
                blocks[-1][1] = max(blocks[-1][1], patch.end)
            else:
                blocks.append([patch.start, patch.end])
        changes = []
        for start, end in blocks:
            first, last = self.text.rfind("\n", 0, start) + 1, f"{self.text}\n".index("\n", end)
            piece, is_dropped = self.text[start:end], not self.patched(patches, start, end).strip()
            is_one = any(patch[:2] == (start, end) for patch in patches)
            if not is_one or len(piece) < _SHORTEST_PIECE or self.text[first:last].count(piece) > 1 or is_dropped:
                start, end = first, last
            before, after = self.text[start:end].strip(), self.patched(patches, start, end).strip()
            changes.append(Change(line=self.text.count("\n", 0, start) + 1, before=before, after=after))
        return changes

    def _render(self, patches: Sequence[Patch], start: int, end: int) -> str:
        pieces, place = [], 0
        while place < len(patches):
            patch, after = patches[place], place + 1
            while after < len(patches) and patches[after].start < patch.end:
                after += 1
            inner = [each for each in patches[place + 1 : after] if each.end <= patch.end]
            pieces += [self.text[start : patch.start], patch.template.replace(HOLE, self._render(inner, *patch[:2]))]
            start, place = patch.end, after
        return "".join([*pieces, self.text[start:end]])

    def _span(self, tokens: range) -> tuple[int, int]:
        return self._tokens[tokens.start].start, self._tokens[tokens.stop - 1].end + 1

    def _range(self, node: Node) -> range:
        if id(node) not in self._ranges:
            self._ranges[id(node)] = self._locate(node)
        if (found := self._ranges[id(node)]) is None:
            raise NotLocatedError
        return found

    def _leaves(self, node: Node) -> list[int]:
        starts = (part.meta.get("start") for part in node.walk())
        return [self._token_at[start] for start in starts if start in self._token_at]

    def _locate(self, node: Node) -> range | None:
        leaves = self._leaves(node)
        if leaves and isinstance(node, exp.Identifier):
            return range(leaves[0], leaves[0] + 1)
        if leaves:
            first, last = min(leaves), max(leaves) + 1
            around = (
                range(first - before, last + extra - before)
                for extra in range(2 * _REACH)
                for before in range(min(extra, first, _REACH) + 1)
            )
            return next((tokens for tokens in around if self._parses_to(tokens, node)), None)
        # With no position of its own, it is the nth of its like inside the nearest node that has one.
        outer = next((above for above in _ancestors(node) if self._leaves(above)), None)
        if outer is None:
            return None
        inside = self._leaves(outer)
        is_expression = isinstance(outer, exp.Condition) and not isinstance(outer, exp.Query | exp.Window)
        whole = self._range(outer) if is_expression else range(min(inside), max(inside) + 2 * _REACH)
        starting = ([r for size in range(1, 6) if self._parses_to(r := range(at, at + size), node)] for at in whole)
        found = [ranges[0] for ranges in starting if ranges]
        alike = [part for part in outer.dfs() if part == node]
        place = next(place for place, part in enumerate(alike) if part is node)
        return found[place] if place < len(found) else None

    def _parses_to(self, tokens: range, node: Node) -> bool:
        # The parser drops a leading plus.
        if tokens.stop > len(self._tokens) or self._tokens[tokens.start].token_type == TokenType.PLUS:
            return False
        depth = 0
        for place in tokens:
            if (depth := depth + _DEPTH.get(self._tokens[place].token_type, 0)) < 0:
                return False
        if depth:
            return False
        try:
            return bool(self._dialect.parser().parse(self._tokens[tokens.start : tokens.stop], self.text) == [node])
        except sqlglot.errors.SqlglotError:
            return False

    def _closing(self, opening: int) -> int:
        depth = 0
        for place in range(opening, len(self._tokens)):
            if not (depth := depth + _DEPTH.get(self._tokens[place].token_type, 0)):
                return place
        raise NotLocatedError


def _ancestors(node: Node) -> Iterator[Node]:
    while node.parent is not None:
        yield (node := node.parent)
