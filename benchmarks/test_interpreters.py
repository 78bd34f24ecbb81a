"""A peer in another interpreter gets the data unchanged, and only its call is timed."""

import numpy as np
import pandas as pd
import pytest
from interpreters import Python, R
from scipy import sparse

X = np.arange(6.0).reshape(2, 3)
DATA = {
    "X": X,
    "S": sparse.csr_array(X),
    "frame": pd.DataFrame({"a b": [1, 2, 3], "g": pd.Categorical(["y", None, "x"]), "s": ["é", 'q"', "é"]}),
    "alpha": 0.1,
}


def test_data_reach_r():
    result = """list(X = X, S = as.matrix(S), a = frame$`a b`, g = as.integer(frame$g), alpha = alpha,
                     s = frame$s == 'q"', length = nchar(levels(frame$s)))"""
    found = R(call="NULL", result=result, data=DATA).run()
    expected = {"a": [1, 2, 3], "g": [2, np.nan, 1], "alpha": [0.1], "s": [0, 1, 0], "length": [2, 1]}
    np.testing.assert_equal(found, expected | {"X": X, "S": X})


@pytest.mark.parametrize("version", ["3.12", "3.14"])
def test_arrays_reach_python(version):
    data = {"X": X, "S": DATA["S"]}
    np.testing.assert_equal(Python(version=version, call="X + S.toarray()", data=data).run(), 2 * X)


def test_frames_reach_python():
    pd.testing.assert_frame_equal(Python(call="frame", data=DATA).run(), DATA["frame"])


@pytest.mark.parametrize(
    "peer", [R(setup="library(absent)", call="1"), Python(setup="import absent", call="1")]
)
def test_a_missing_library_skips(peer):
    with pytest.raises(pytest.skip.Exception, match="setup-peers"):
        peer.run()


@pytest.mark.parametrize("peer", [R(call="stop('no')"), Python(call="1 / 0")])
def test_an_error_fails(peer):
    with pytest.raises(RuntimeError, match="status 1"):
        peer.run()


@pytest.mark.parametrize(
    "peer",
    [
        R(setup="Sys.sleep(0.5)", call="Sys.sleep(0.1)", result="list(x = 1)"),
        Python(setup="import time; time.sleep(0.5)", call="time.sleep(0.1)"),
    ],
)
def test_only_the_call_is_timed(peer):
    with peer.start() as (call, _):
        assert 0.1 <= call() < 0.5
