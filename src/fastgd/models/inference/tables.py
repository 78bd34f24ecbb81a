"""A table of text cells, headings first, as aligned text and as HTML."""

from html import escape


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


def tagged(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
