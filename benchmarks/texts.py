"""Real text, from Debian's fortunes, dict-foldoc and dict-gcide, as sparse matrices."""

import gzip
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction import text

COMPUTER_FILES = {"computers", "debian", "knghtbrd", "linux", "linuxcookie", "perl"}


def _installed(path, package):
    if not Path(path).exists():
        pytest.skip(f"needs Debian's {package}")
    return Path(path)


def _fortunes():
    """The label is whether the fortune's file is about computers."""
    folder = _installed("/usr/share/games/fortunes/computers", "fortunes").parent
    for file in sorted(path for path in folder.iterdir() if path.is_file() and not path.suffix):
        for fortune in file.read_text("utf-8").split("\n%\n"):
            yield fortune, file.name in COMPUTER_FILES


def _dictionary(name, tag):
    """The label is whether an entry holds the tag, which is then taken out of it."""
    file = _installed(f"/usr/share/dictd/{name}.dict.dz", f"dict-{name}")
    for entry in re.split(r"\n\n(?=\S)", gzip.decompress(file.read_bytes()).decode(errors="replace")):
        yield re.subn(tag, "", entry)


CORPORA = {
    "fortunes": _fortunes,
    "foldoc": lambda: _dictionary("foldoc", r"<[^<>]*\b(language|programming)\b[^<>]*>"),
    "gcide": lambda: _dictionary("gcide", r"\((Bot|Zo\S*l)\.\)"),  # plants and animals
}


@cache
def documents(corpus):
    """A list of strings, and their labels as 0.0 and 1.0."""
    strings, labels = zip(*(pair for pair in CORPORA[corpus]() if pair[0].strip()), strict=True)
    return list(strings), (np.array(labels) > 0).astype(float)


@cache
def tf_idf(corpus, **options):
    """A CSR matrix and labels. The options, here and below, are those of scikit-learn's vectorizer."""
    strings, y = documents(corpus)
    return text.TfidfVectorizer(**options).fit_transform(strings).sorted_indices(), y


@cache
def word_counts(corpus, **options):
    strings, y = documents(corpus)
    return text.CountVectorizer(**{"dtype": float} | options).fit_transform(strings).sorted_indices(), y


@cache
def hashed(corpus, **options):
    strings, y = documents(corpus)
    return text.HashingVectorizer(**options).transform(strings), y
