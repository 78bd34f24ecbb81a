"""The factorisations that run in another thread."""

import signal
import threading

import numpy as np
import pytest

from fastgd.solvers import lapack


@pytest.fixture(params=[0, lapack.QUICK], ids=["in a thread", "in place"], autouse=True)
def where(request, monkeypatch):
    monkeypatch.setattr(lapack, "QUICK", request.param)


def test_factors_multiply_back():
    A = np.random.default_rng(0).standard_normal((30, 12))
    gram = A.T @ A
    lower = np.tril(lapack.cholesky(np.array(gram, order="F")))
    np.testing.assert_allclose(lower @ lower.T, gram, atol=1e-12)
    np.testing.assert_allclose(lapack.triangular_inverse(lower) @ lower, np.eye(12), atol=1e-12)
    assert lapack.cholesky(np.array(-gram, order="F")) is None

    factor, order = lapack.pivoted_cholesky(A @ A.T, 1e-9)
    assert factor.shape == (30, 12)
    np.testing.assert_allclose(factor @ factor.T, A[order] @ A[order].T, atol=1e-11)

    q, r, order = lapack.pivoted_qr(np.array(A, order="F"))
    np.testing.assert_allclose(q @ r, A[:, order], atol=1e-12)
    assert np.linalg.matrix_rank(A.repeat(2, axis=0)[lapack.most_independent_rows(A.repeat(2, axis=0))]) == 12


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_is_heard_before_the_work_ends():
    release, ended, main = threading.Event(), threading.Event(), threading.get_ident()

    def work():
        while not release.wait(0.05):
            signal.pthread_kill(main, signal.SIGUSR1)
        ended.set()

    def interrupt(*_):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            lapack.interruptible(np.inf, work)
        assert not ended.is_set()
    finally:
        release.set()
        ended.wait()
        signal.signal(signal.SIGUSR1, earlier)
