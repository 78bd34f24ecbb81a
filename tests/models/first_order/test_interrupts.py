"""Ctrl-C within an epoch."""

import signal
import time

import numpy as np
import pytest
from scipy import sparse

from fastgd import LogisticRegression
from fastgd.models.first_order import trainer


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_an_epoch_of_slow_steps_hears_a_signal_between_them(monkeypatch):
    """Each row takes a step on 1.5 million coefficients, so a tile of rows takes far longer than allowed."""
    X, y = sparse.random_array((300, 250), density=0.01, rng=0, format="csr"), np.arange(300)
    model = LogisticRegression(solver="adam", batch_size=1, precondition=False, n_threads=1)
    run_epoch, started = trainer.run_epoch, []

    def timed_epoch(*arguments):
        started.append(time.process_time())
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        return run_epoch(*arguments)

    def interrupt(*_):
        assert np.finfo(float).tiny / 4 > 0  # the handler has the caller's floating-point mode
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "run_epoch", timed_epoch)
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.partial_fit(X, y, classes=np.arange(6000))
        assert time.process_time() - started[0] < 0.5
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert not hasattr(model, "coef_")
