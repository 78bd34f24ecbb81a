# Sums of rows by group.


def add_by_group(sums, groups, factors, rows):
    cdef Py_ssize_t n = rows.shape[0], width = rows.shape[1], n_groups = sums.shape[0], i, j
    cdef double *out = doubles(sums, n_groups * width)
    cdef const int32_t *group = <int32_t *>address(groups, n, sizeof(int32_t))
    cdef const double *factor = doubles(factors, n)
    cdef const double *row = doubles(rows, n * width)
    cdef double *target
    cdef double scale
    with nogil:
        for i in range(n):
            scale = factor[i] if factor else 1
            if 0 <= group[i] < n_groups and scale != 0:
                target = out + group[i] * width
                for j in range(width):
                    target[j] += scale * row[i * width + j]
