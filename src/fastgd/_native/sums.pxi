# Rows in groups, whose codes are contiguous and within the stated counts.


def add_by_group(sums, groups, factors, rows):
    cdef Py_ssize_t n = rows.shape[0], width = rows.shape[1], n_groups = sums.shape[0], i, j
    cdef double *out = doubles(sums, n_groups * width)
    cdef const int32_t *group = int32s(groups, n)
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


def number_pairs(first, Py_ssize_t n_first, second, Py_ssize_t n_second):
    cdef Py_ssize_t n = len(first), i, group, count = 0
    codes, heads = numpy.empty(n, numpy.int32), numpy.full(n_first, -1, numpy.int32)
    marks = numpy.full(n_second, -1, numpy.int32)
    cdef const int32_t *a = int32s(first, n)
    cdef const int32_t *b = int32s(second, n)
    cdef int32_t *code = int32s(codes, n)
    cdef int32_t *head = int32s(heads, n_first)
    cdef int32_t *latest = int32s(marks, n_second)
    cdef Py_ssize_t start, following
    with nogil:
        for i in range(n):  # until it is numbered, each row links to the one before it in its first group
            code[i], head[a[i]] = head[a[i]], i
        for group in range(n_first):
            i, start = head[group], count
            while i >= 0:
                if latest[b[i]] < start:
                    latest[b[i]] = count
                    count += 1
                following, code[i] = code[i], latest[b[i]]
                i = following
    return codes, count


def is_nested(codes, Py_ssize_t factor, Py_ssize_t n_levels, clusters, counted):
    cdef Py_ssize_t n = codes.shape[0], width = codes.shape[1], i
    seen = numpy.full(n_levels, -1, numpy.int32)
    cdef const int32_t *level = int32s(codes, n * width) + factor
    cdef const int32_t *cluster = int32s(clusters, n)
    cdef const unsigned char *counts = <unsigned char *>address(counted, n, 1)
    cdef int32_t *cluster_of = int32s(seen, n_levels)
    for i in range(n):
        if (not counts or counts[i]) and cluster_of[level[i * width]] != cluster[i]:
            if cluster_of[level[i * width]] >= 0:
                return False
            cluster_of[level[i * width]] = cluster[i]
    return True
