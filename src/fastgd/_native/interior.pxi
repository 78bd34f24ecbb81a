# The work on each line in a step of quantile regression's interior-point method, whose words these are.

cdef double TO_BOUNDARY = 0.9995  # the share of the way that a step may go


cdef struct line_state:
    double over, under, place, rest


cdef struct line_model:
    double per_over, per_under, per_place, per_rest  # reciprocals
    double give  # the change in `place` for a unit change in r
    double drift  # zero but for rounding error, which a detour through large values would leave behind
    double to_over, to_under  # how those should change if `place` did not
    double d_over, d_under, d_place


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef class CentralPath:
    cdef readonly object weight, pull
    cdef tuple held
    cdef Py_ssize_t n
    cdef line_state *states
    cdef line_model *models
    cdef const double *target
    cdef const double *low
    cdef const double *width
    cdef double *pulls
    cdef bint is_tied
    cdef double primal, dual

    def __cinit__(self, states, target, low, width, bint is_tied):
        self.n, self.is_tied = len(target), is_tied
        models = numpy.zeros((self.n, sizeof(line_model) // sizeof(double)))
        self.weight, self.pull = numpy.empty((2, self.n))
        self.held = states, models, target, low, width
        self.states = <line_state *>doubles(states, 4 * self.n)
        self.models = <line_model *>doubles(models, models.size)
        self.target, self.pulls = doubles(target, self.n), doubles(self.pull, self.n)
        self.low, self.width = doubles(low, self.n), doubles(width, self.n)

    cdef inline void aim(self, Py_ssize_t i, double to_over, double to_under) noexcept:
        cdef line_model *m = self.models + i
        m.to_over, m.to_under = to_over, to_under
        self.pulls[i] = self.width[i] * (m.give * (to_over - to_under + m.drift) - self.states[i].place)
        self.pulls[i] -= self.low[i]

    def aim_at_optimum(self, fitted):
        cdef const double *value = doubles(fitted, self.n)
        cdef double *weight = doubles(self.weight, self.n)
        cdef line_state s
        cdef line_model *m
        cdef Py_ssize_t i
        for i in range(self.n):
            s, m = self.states[i], self.models + i
            m.per_over, m.per_under = 1 / s.over, 1 / s.under
            m.per_place, m.per_rest = 1 / s.place, 1 / s.rest
            m.give = 1 / (s.over * m.per_rest + s.under * m.per_place)
            m.drift = s.over - s.under - (value[i] - self.target[i])
            weight[i] = self.width[i] * m.give
            self.aim(i, -s.over, -s.under)

    def aim_at_path(self, products):
        cdef const double *goal = doubles(products, self.n)
        cdef line_model *m
        cdef Py_ssize_t i
        cdef double moved
        for i in range(self.n):
            m = self.models + i
            moved = self.primal * self.dual * m.d_place
            self.aim(
                i,
                (goal[i] + m.d_over * moved) * m.per_rest - self.states[i].over,
                (goal[i] - m.d_under * moved) * m.per_place - self.states[i].under,
            )

    def follow(self, change):
        cdef const double *d_value = doubles(change, self.n)
        cdef double primal = TO_BOUNDARY, dual = TO_BOUNDARY
        cdef line_model *m
        cdef Py_ssize_t i
        for i in range(self.n):
            m = self.models + i
            m.d_place = (d_value[i] - (m.to_over - m.to_under + m.drift)) * m.give
            m.d_over = m.to_over + self.states[i].over * m.per_rest * m.d_place
            m.d_under = m.to_under - self.states[i].under * m.per_place * m.d_place
            primal = larger(larger(-m.d_over * m.per_over, -m.d_under * m.per_under), primal)
            dual = larger(larger(m.d_place * m.per_rest, -m.d_place * m.per_place), dual)
        if self.is_tied:
            primal = dual = larger(primal, dual)
        self.primal, self.dual = TO_BOUNDARY / primal, TO_BOUNDARY / dual
        return self.primal

    def gap(self, bint moves=False):
        cdef double total = 0, primal = self.primal, dual = self.dual
        cdef line_state s
        cdef line_model *m
        cdef Py_ssize_t i
        for i in range(self.n):
            s, m = self.states[i], self.models + i
            s.over, s.under = s.over + primal * m.d_over, s.under + primal * m.d_under
            s.place, s.rest = s.place + dual * m.d_place, s.rest - dual * m.d_place
            total += self.width[i] * (s.over * s.rest + s.under * s.place)
            if moves:
                self.states[i] = s
        if moves:
            self.primal = self.dual = 0
        return total
