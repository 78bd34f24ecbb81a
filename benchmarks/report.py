"""Writes the tables and the chart of docs/performance.md from pytest-benchmark's JSON.

pytest benchmarks --benchmark-json=results.json && python benchmarks/report.py results.json

The table of benchmarks/test_x.py replaces what lies between `<!-- test_x -->` and `<!-- end -->`; if the page
has no such marks, the table is printed. Given several files, each contender's best time counts.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
CHARTED = ("test_epochs", "test_fits")


def read(paths):
    """For each benchmark file, for each case, each contender's best time and memory."""
    files = defaultdict(lambda: defaultdict(dict))
    for path in paths:
        for row in json.loads(Path(path).read_text())["benchmarks"]:
            name, info = Path(row["fullname"].split("::")[0]).stem, row["extra_info"]
            contenders, result = (
                files[name][row["group"]],
                (row["stats"]["min"], info.get("megabytes")),
            )
            contender = info["contender"]
            contenders[contender] = min(contenders.get(contender, result), result)
    return files


def duration(seconds):
    unit, size = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1]
    )
    return f"{float(f'{seconds / (size or 1e-9):.3g}'):g} {unit}"


def times(ratio):
    return f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}x"


def fastest_peer(contenders):
    peers = [name for name in contenders if name != "numpy" and not name.startswith("fastgd")]
    return min(peers, key=lambda name: contenders[name][0], default=None)


def ratio_cell(contenders, name):
    if name not in contenders or "fastgd" not in contenders:
        return ""
    return times(contenders[name][0] / contenders["fastgd"][0])


def markdown(header, rows):
    """A table without the columns that are empty."""
    columns = [(name, "---", *cells) for name, *cells in zip(header, *rows, strict=True) if any(cells)]
    return "\n".join("| " + " | ".join(line) + " |" for line in zip(*columns, strict=True))


def table(cases):
    rows = []
    for case, contenders in cases.items():
        peer = fastest_peer(contenders)
        variants = [
            f"{name.partition(' ')[2]} {duration(contenders[name][0])}"
            for name in contenders
            if name.startswith("fastgd") and name != "fastgd"
        ]
        ours = [duration(contenders["fastgd"][0])] if "fastgd" in contenders else []
        cells = [case, "; ".join(ours + variants), f"{peer}, {duration(contenders[peer][0])}" if peer else ""]
        cells += [ratio_cell(contenders, peer), ratio_cell(contenders, "numpy")]
        rows.append(cells)
    header = ["case", "fastgd", "fastest peer", "ratio", "ratio to NumPy"]
    return markdown(header, rows)


def growth_table(cases):
    rows = []
    for case, sizes in cases.items():
        (small, small_memory), (large, large_memory) = sizes["fastgd"], sizes["tenfold"]
        cells = [
            duration(small),
            duration(large),
            times(large / small),
            f"{small_memory:.0f}, {large_memory:.0f}",
        ]
        rows.append([case, *cells])
    return markdown(["case", "time", "at ten times", "growth", "memory beside the data, MB"], rows)


def chart(files, path):
    bars = {
        f"{case}  (v. {peer})": contenders[peer][0] / contenders["fastgd"][0]
        for name in CHARTED
        for case, contenders in files[name].items()
        if (peer := fastest_peer(contenders))
    }
    labels = sorted(bars, key=bars.get)
    figure, ax = plt.subplots(figsize=(8.5, 0.26 * len(bars) + 0.9), layout="constrained")
    drawn = ax.barh(labels, [bars[label] for label in labels], color="#2a6fb0")
    ax.bar_label(drawn, [times(bars[label]) for label in labels], padding=3, fontsize=8)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_xlabel("the fastest peer's time over fastgd's")
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.margins(x=0.08, y=0.01)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(paths):
    files, page = read(paths), DOCS / "performance.md"
    text = page.read_text(encoding="utf-8")
    for name, cases in files.items():
        rows = growth_table(cases) if name == "test_scaling" else table(cases)
        text, found = re.subn(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", rows + "\n", text, count=1)
        if not found:
            print(f"<!-- {name} -->\n{rows}\n<!-- end -->")
    page.write_text(text, encoding="utf-8")
    if all(name in files for name in CHARTED):
        chart(files, DOCS / "speed.png")


if __name__ == "__main__":
    main(sys.argv[1:])
