"""Block Kit pieces that keep text as text, and within Slack's limits. Every Slack message is built from these."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from skewcheck.common.text import clipped, printable

Block = dict[str, Any]

HEADER_LENGTH, SECTION_LENGTH, MOST_BLOCKS, MOST_ELEMENTS = 150, 3000, 50, 10
LONGEST_NAME = 100
_MENTION = re.compile(r"<(@[UW][A-Z0-9]{2,20}|!subteam\^S[A-Z0-9]{2,20}|!here|!channel)>")


def escape(text: str, most: int = SECTION_LENGTH) -> str:
    """Escaped, and cut to `most` as Slack may count it: after escaping, in UTF-16 units."""
    pieces = [{"&": "&amp;", "<": "&lt;", ">": "&gt;"}.get(c, c) for c in printable(text[: most + 1])]
    room = most - sum(map(_length, pieces))
    if room < 0:
        while room < 1:
            room += _length(pieces.pop())
        pieces.append("…")
    return "".join(pieces)


def header(text: str) -> Block:
    return {"type": "header", "text": _plain(text, HEADER_LENGTH)}


def paragraph(text: str, most: int = SECTION_LENGTH) -> Block:
    """For any text that holds a name or a value: Slack finds no mention, link or formatting in plain text."""
    return {"type": "section", "text": _plain(text, min(most, SECTION_LENGTH))}


def small_print(text: str, most: int = 500) -> Block:
    return {"type": "context", "elements": [_plain(text, most)]}


def label(markup: str) -> Block:
    """For fixed words, `mention`s and `link`s only."""
    return {"type": "context", "elements": [_markup(markup)]}


def line(markup: str) -> Block:
    """For fixed words, `mention`s and `link`s only."""
    return {"type": "section", "text": _markup(markup)}


def mention(owner: str) -> str:
    """An owner from the rules. Only Slack's own forms, such as <@U123ABC>, notify anyone."""
    return owner if _MENTION.fullmatch(owner) else escape(owner, LONGEST_NAME)


def link(address: str, words: str) -> str:
    return f"<{escape(address, 2000)}|{escape(words, LONGEST_NAME)}>"


def links(addresses: Mapping[str, str]) -> Block:
    """A row of links, from their words and addresses."""
    elements = [_markup(link(address, words)) for words, address in addresses.items()]
    return {"type": "context", "elements": elements[:MOST_ELEMENTS]}


def names(items: Sequence[str], most: int) -> str:
    """As many as fit in `most` characters once escaped, and a count of the rest."""
    shown, room = list[str](), most - len(" and 1,000,000 more")
    for item in items:
        item = clipped(item, LONGEST_NAME)
        room -= _length(escape(item)) + 2
        if room < 0:
            return f"{', '.join(shown)} and {len(items) - len(shown):,} more"
        shown.append(item)
    return ", ".join(shown)


def message(notification: str, blocks: Iterable[Block]) -> dict[str, Any]:
    """Slack links addresses in the `notification`, which therefore must hold nothing from the data."""
    return {
        "text": escape(notification, 300),
        "blocks": list(blocks)[:MOST_BLOCKS],
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _plain(text: str, most: int) -> Block:
    return {"type": "plain_text", "text": escape(text, most).strip() or "-", "emoji": False}


def _markup(text: str) -> Block:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
