"""Runs a peer in another interpreter, Python or R, on the benchmark's own data.

    glmnet = R(
        setup="library(glmnet)",
        call="glmnet(X, y, lambda = alphas, standardize = FALSE)",
        result="list(coefs = as.matrix(fit$beta), intercepts = fit$a0)",
        data={"X": X, "y": y, "alphas": alphas},
    )
    found = race(group, "glmnet", glmnet)  # or glmnet.run(), untimed

Only `call` is timed, by the other process's own clock. `tools/setup-peers` installs the interpreters.
"""

import json
import os
import pickle
import subprocess
import tempfile
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

HERE = Path(__file__).parent
PEERS = Path(os.environ.get("FASTGD_PEERS", HERE.parent / "build" / "peers"))


@dataclass(kw_only=True)
class Peer:
    """Three pieces of code, which see the items of `data` as variables.

    `setup` runs once. The value of the expression `call` is named `fit`, and the expression `result` makes
    from it what is handed back.
    """

    setup: str = ""
    call: str
    result: str = "fit"
    data: dict = field(default_factory=dict)

    def run(self):
        with self.start() as (call, finish):
            call()
            return finish()

    @contextmanager
    def start(self):
        """Yields two functions: one makes the call and returns its seconds, and one gets the result."""
        program, *arguments = self.command()
        if not program.exists():
            pytest.skip(f"needs {program}: run tools/setup-peers")
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for part in ("setup", "call", "result"):
                (folder / part).write_text(textwrap.dedent(getattr(self, part)).strip() + "\n", "utf-8")
            self.write_data(folder)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            with subprocess.Popen([program, *arguments], cwd=folder, **pipes) as process:

                def ask(request):
                    print(request, file=process.stdin)
                    return _reply(process)

                def finish():
                    ask("result")
                    return self.read_result(folder)

                _reply(process)
                yield lambda: float(ask("call")), finish


def _reply(process):
    for line in process.stdout:
        if "@missing " in line:
            pytest.skip(f"{line.partition('@missing ')[2].strip()}: run tools/setup-peers")
        if "@done " in line:
            return line.partition("@done ")[2]
        print(line, end="")
    raise RuntimeError(f"{process.args[0]} exited with status {process.wait()}; see its standard error.")


@dataclass(kw_only=True)
class Python(Peer):
    """The data and the result are pickled. Keep to built-in types, NumPy, SciPy and pandas."""

    version: str = "3.14"

    def command(self):
        return PEERS / f"python{self.version}/bin/python", "-I", HERE / "workers/worker.py"

    def write_data(self, folder):
        with open(folder / "data", "wb") as file:
            pickle.dump(self.data, file, protocol=4)  # NumPy 1 cannot read NumPy 2's arrays in protocol 5

    def read_result(self, folder):
        return pickle.loads((folder / "answer").read_bytes())


@dataclass(kw_only=True)
class R(Peer):
    """The data are numbers, strings, arrays, sparse matrices and pandas frames, whose text becomes factors.

    The result is a named list of numeric vectors and arrays, and comes back as a dict of NumPy arrays.
    """

    def command(self):
        return PEERS / "r/bin/Rscript", "--vanilla", HERE / "workers/worker.R"

    def write_data(self, folder):
        files = (folder / f"{index}.bin" for index in count())
        code = "".join(f"{name} <- {_in_r(value, files)}\n" for name, value in self.data.items())
        (folder / "data").write_text(code, "utf-8")

    def read_result(self, folder):
        found = {}
        for line in (folder / "shapes").read_text("utf-8").splitlines():
            name, *shape = line.split()
            found[name] = np.fromfile(folder / f"{name}.answer").reshape([*map(int, shape)], order="F")
        return found


def _in_r(value, files):
    """An R expression for a value. Its numbers go to the next of `files`."""
    if isinstance(value, bool | str):
        return str(value).upper() if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
    if sparse.issparse(value):
        value = sparse.csc_array(value)
        i, p, x, dims = (
            _in_r(part, files) for part in (value.indices, value.indptr, value.data, value.shape)
        )
        return f"Matrix::sparseMatrix(i = {i}, p = {p}, x = {x}, dims = {dims}, index1 = FALSE)"
    if hasattr(value, "columns"):
        columns = ", ".join(f"`{name}` = {_in_r(column, files)}" for name, column in value.items())
        return f"data.frame({columns}, check.names = FALSE)"
    if hasattr(value, "iloc") and value.dtype.kind == "O":
        column = value.astype("category").cat
        labels = ", ".join(_in_r(str(level), files) for level in column.categories)
        return (
            f"factor(as.integer({_in_r(column.codes, files)}), 0:{len(column.categories) - 1}, c({labels}))"
        )
    array, file = np.asarray(value, float), next(files)
    file.write_bytes(array.tobytes("F"))
    vector = f'readBin("{file.name}", "double", {array.size})'
    return f"array({vector}, c{array.shape})" if array.ndim > 1 else vector
