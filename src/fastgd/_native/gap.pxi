# The penalty's part of the duality gap. See models/exact/l1/gap.py.

from libc.math cimport INFINITY, copysign, fabs, isinf, isnan


cdef extern from "lasso/subproblem.h" nogil:
    double fg_clamp(double, double, double)


cdef struct Unknown:
    double x, v, l1, l2, lower, upper


cdef inline bint is_open(const Unknown *u) noexcept:
    """Whether no bound stops the way down its slope."""
    return isinf(u.lower if u.v > 0 else u.upper)


cdef inline double kindest_slope(const Unknown *u, double noise) noexcept:
    """The slope within `noise` of v that comes nearest to making x optimal."""
    cdef double least = -INFINITY if u.x >= u.upper else (-u.l1 if u.x >= 0 else u.l1) - u.l2 * u.x
    cdef double most = INFINITY if u.x <= u.lower else (-u.l1 if u.x > 0 else u.l1) - u.l2 * u.x
    return fg_clamp(fg_clamp(u.v, least, most), u.v - noise, u.v + noise)


cdef double gap_at_share(const Unknown *unknowns, Py_ssize_t n, double s, double loss, double cost) noexcept:
    cdef double total = 0, excess, y
    cdef const Unknown *u
    cdef Py_ssize_t i
    for i in range(n):
        u, y = unknowns + i, 0
        excess = s * fabs(u.v) - u.l1
        if excess > 0:
            y = excess / u.l2 if u.l2 > 0 else 0 if is_open(u) else INFINITY
        y = fg_clamp(copysign(y, -u.v), u.lower, u.upper)
        total += u.l1 * (fabs(u.x) - fabs(y)) + (u.x - y) * (s * u.v + u.l2 * (u.x + y) / 2)
    total += (1 - s) * loss + s * cost
    return INFINITY if isnan(total) else max(total, 0)


def penalised_gap(coef, slopes, noise, l1, l2, bounds, double loss, double cost):
    cdef Py_ssize_t width = len(l1), size = coef.size, n = 0, output, first, j
    cdef const double *x = doubles(coef, size)
    cdef const double *v = doubles(slopes, size)
    cdef const double *blur = doubles(noise, size)
    cdef const double *kinked = doubles(l1, width)
    cdef const double *smooth = doubles(l2, width)
    cdef const double *limits = doubles(bounds, 2 * width)
    room = numpy.empty(size * sizeof(Unknown), numpy.uint8)
    cdef Unknown *unknowns = <Unknown *>address(room, len(room), 1)
    cdef Unknown *u
    # Without an L2 term or a bound, an unknown's minimum is finite only while s |v| <= l1.
    cdef double needed = 1, enough = 1, allowed
    for output in range(len(coef)):
        first = output * width
        for j in range(width):
            if x[first + j] == 0 and fabs(v[first + j]) <= kinked[j]:
                continue
            u, n = unknowns + n, n + 1
            u[0] = Unknown(x[first + j], v[first + j], kinked[j], smooth[j], -INFINITY, INFINITY)
            if limits:
                u.lower, u.upper = limits[j], limits[width + j]
            u.v = kindest_slope(u, blur[first + j])
            allowed = (u.l1 + u.l2 * fabs(u.x)) / fabs(u.v) if is_open(u) else 1
            if u.l2 == 0 and allowed < needed:
                needed = allowed
            if u.l1 > 0 and allowed < enough:
                enough = allowed
    return min(
        gap_at_share(unknowns, n, needed, loss, cost),
        gap_at_share(unknowns, n, min(enough, needed), loss, cost),
    )
