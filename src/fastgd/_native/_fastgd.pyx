# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The one extension module. Each included file binds one part of the C core."""

include "machine.pxi"
include "steps.pxi"
include "tensors.pxi"
include "vectors.pxi"
include "passes.pxi"
include "matrices.pxi"
include "lasso.pxi"
include "epochs.pxi"
include "history.pxi"
include "levels.pxi"
include "effects.pxi"
