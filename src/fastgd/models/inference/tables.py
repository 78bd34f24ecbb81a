"""Tables: cells of text, headings first, as aligned text or HTML; and columns as a data frame."""

from html import escape
from typing import Any

import narwhals as nw


def as_text(cells: list[list[str]]) -> str:
    name_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, rest, widths, strict=True)])
        for name, *rest in cells
    )


def as_html(cells: list[list[str]]) -> str:
    headings, *rows = cells
    body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in rows)
    return f"<table><thead><tr>{tagged('th', headings)}</tr></thead><tbody>{body}</tbody></table>"


def as_frame(columns: dict[str, Any], backend: Any) -> Any:
    """The first column is the index, where the `backend` has one."""
    return nw.maybe_set_index(nw.from_dict(columns, backend=backend), next(iter(columns))).to_native()


def tagged(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
