# Bookkeeping on the levels of factors, each in one or two reads of the rows.
#
# `codes` is rows x factors, with the levels of all the factors numbered together below `n_levels`.

cdef enum:
    # Where a row's response lies. At an end of its range, it is fitted best by an infinite predictor.
    INSIDE = 0
    LOWEST = 1
    HIGHEST = 2
    LEFT_OUT = 3


cdef inline int32_t *int32s(array, Py_ssize_t size) except? NULL:
    return <int32_t *>address(array, size, sizeof(int32_t))


cdef inline bint fits_perfectly(const int32_t *counts) noexcept nogil:
    cdef int32_t total = counts[INSIDE] + counts[LOWEST] + counts[HIGHEST]
    return total == 1 or (total > 0 and (total == counts[LOWEST] or total == counts[HIGHEST]))


cdef rows_kept(tallies):
    return tallies[:, <int>INSIDE] + tallies[:, <int>LOWEST] + tallies[:, <int>HIGHEST]


def peel(codes, Py_ssize_t n_levels, kinds):
    cdef Py_ssize_t n = codes.shape[0], width = codes.shape[1], i, f, n_waiting = 0, n_peeled = 0
    cdef const int32_t *code = int32s(codes, n * width)
    cdef unsigned char *kind = <unsigned char *>address(kinds, n, 1)
    tallies, queue = numpy.zeros((n_levels, 4), numpy.int32), numpy.empty(n_levels, numpy.int32)
    cdef int32_t *counts = int32s(tallies, 4 * n_levels)
    cdef int32_t *waiting = int32s(queue, n_levels)
    cdef Py_ssize_t level, other
    with nogil:
        for i in range(n):
            for f in range(width):
                counts[4 * <Py_ssize_t>code[i * width + f] + kind[i]] += 1
        for level in range(n_levels):
            if fits_perfectly(counts + 4 * level):
                waiting[n_waiting] = level
                n_waiting += 1
    if not n_waiting:
        return numpy.empty((0, 2), numpy.int32), rows_kept(tallies)

    heads, links = numpy.full(n_levels, -1, numpy.int32), numpy.empty(n * width, numpy.int32)
    found = numpy.empty((n, 2), numpy.int32)
    cdef int32_t *last = int32s(heads, n_levels)
    cdef int32_t *before = int32s(links, n * width)
    cdef int32_t *peeled = int32s(found, 2 * n)
    cdef Py_ssize_t factor
    cdef bint was_waiting
    with nogil:
        for i in range(n):
            for f in range(width):
                before[i * width + f], last[code[i * width + f]] = last[code[i * width + f]], i
        while n_waiting:
            n_waiting -= 1
            level, factor = waiting[n_waiting], 0
            i = last[level]
            while code[i * width + factor] != level:
                factor += 1
            while i >= 0:
                if kind[i] != LEFT_OUT:
                    for f in range(width):
                        other = code[i * width + f]
                        was_waiting = fits_perfectly(counts + 4 * other)
                        counts[4 * other + kind[i]] -= 1
                        if not was_waiting and fits_perfectly(counts + 4 * other):
                            waiting[n_waiting] = other
                            n_waiting += 1
                    kind[i], peeled[2 * n_peeled], peeled[2 * n_peeled + 1] = LEFT_OUT, i, level
                    n_peeled += 1
                i = before[i * width + factor]
    return found[:n_peeled].copy(), rows_kept(tallies)


def unpeel(codes, causes, kinds, targets, effects):
    cdef Py_ssize_t n = codes.shape[0], width = codes.shape[1], i, f
    cdef const int32_t *code = int32s(codes, n * width)
    cdef const int32_t *cause = int32s(causes, n)
    cdef const unsigned char *kind = <unsigned char *>address(kinds, n, 1)
    cdef const double *target = doubles(targets, n)
    cdef double *effect = doubles(effects, len(effects))
    cdef double change
    for i in reversed(range(n)):
        change = target[i]
        for f in range(width):
            change -= effect[code[i * width + f]]
        if kind[i] == INSIDE or (change < 0) == (kind[i] == LOWEST):
            effect[cause[i]] += change


def sort_by_factor(codes, Py_ssize_t factor, numbers, starts, kinds, int n_threads):
    cdef Py_ssize_t n = codes.shape[0], width = codes.shape[1], n_kept = starts[len(starts) - 1]
    order, others = numpy.empty(n_kept, numpy.int64), numpy.empty((n_kept, width - 1), numpy.int32)
    places = starts.copy()
    cdef const int32_t *code = int32s(codes, n * width)
    cdef const int32_t *number = int32s(numbers, len(numbers))
    cdef const unsigned char *kind = <unsigned char *>address(kinds, n, 1)
    cdef int64_t *place = <int64_t *>address(places, len(places), sizeof(int64_t))
    cdef int64_t *row = <int64_t *>address(order, n_kept, sizeof(int64_t))
    cdef int32_t *other = int32s(others, n_kept * (width - 1))
    cdef Py_ssize_t i = 1, f, column, group
    while n_kept == n and i < n and code[(i - 1) * width + factor] <= code[i * width + factor]:
        i += 1
    if n_kept == n and i >= n:
        order = None
    else:
        with nogil:
            for i in range(n):
                if kind[i] != LEFT_OUT:
                    group = number[code[i * width + factor]]
                    row[place[group]] = i
                    place[group] += 1
        codes = gather(codes, order, n_threads)
        code = int32s(codes, n_kept * width)
    with nogil:
        for f in range(width - 1):
            column = f + (f >= factor)
            for i in range(n_kept):
                other[i * (width - 1) + f] = number[code[i * width + column]]
    return order, codes, others


cdef inline int32_t root_of(int32_t *parent, int32_t level) noexcept nogil:
    while parent[level] != level:
        parent[level] = parent[parent[level]]
        level = parent[level]
    return level


def connected_levels(codes, Py_ssize_t n_levels, Py_ssize_t factor):
    cdef Py_ssize_t n = codes.shape[0], width = codes.shape[1], i
    roots = numpy.arange(n_levels, dtype=numpy.int32)
    cdef const int32_t *code = int32s(codes, n * width)
    cdef int32_t *parent = int32s(roots, n_levels)
    cdef int32_t a, b
    with nogil:
        for i in range(n):
            a, b = parent[code[i * width]], parent[code[i * width + factor]]
            if a != b:
                a, b = root_of(parent, code[i * width]), root_of(parent, code[i * width + factor])
                parent[a if a > b else b] = b if a > b else a
        for i in range(n_levels):
            parent[i] = root_of(parent, i)
    return roots


def sum_effects(codes, effects):
    cdef Py_ssize_t n = codes.shape[0], width = codes.shape[1], i, f
    sums = numpy.empty(n)
    cdef const int32_t *code = int32s(codes, n * width)
    cdef const double *effect = doubles(effects, len(effects))
    cdef double *out = doubles(sums, n)
    cdef double total
    with nogil:
        for i in range(n):
            total = 0
            for f in range(width):
                total += effect[code[i * width + f]]
            out[i] = total
    return sums


cdef inline Py_ssize_t slot_for(
    int64_t key, const int32_t *slots, const int64_t *distinct, int bits
) noexcept nogil:
    cdef unsigned long long mixed = <unsigned long long>key * 0x9e3779b97f4a7c15ULL
    cdef Py_ssize_t at = ((mixed ^ (mixed >> 32)) * 0x9e3779b97f4a7c15ULL) >> (64 - bits)
    while slots[at] >= 0 and distinct[slots[at]] != key:
        at = (at + 1) & ((<Py_ssize_t>1 << bits) - 1)
    return at


def number_keys(keys):
    cdef Py_ssize_t n = len(keys), i = 0, j, at, count = 0
    codes, found = numpy.empty(n, numpy.int32), numpy.empty(n, numpy.int64)
    cdef const int64_t *key = <int64_t *>address(keys, n, sizeof(int64_t))
    cdef int64_t *distinct = <int64_t *>address(found, n, sizeof(int64_t))
    cdef int32_t *code = int32s(codes, n)
    cdef int32_t *slots
    cdef int bits = 8
    while i < n:
        bits += 2
        if bits > 32:
            raise ValueError("a factor has too many levels")
        table = numpy.full(<Py_ssize_t>1 << bits, -1, numpy.int32)
        slots = int32s(table, len(table))
        with nogil:
            for j in range(count):
                slots[slot_for(distinct[j], slots, distinct, bits)] = j
            while i < n and count < <Py_ssize_t>1 << (bits - 2):
                at = slot_for(key[i], slots, distinct, bits)
                if slots[at] < 0:
                    slots[at], distinct[count] = count, key[i]
                    count += 1
                code[i] = slots[at]
                i += 1
    return codes, found[:count].copy()


def recode(codes, table, out, Py_ssize_t column):
    cdef Py_ssize_t n = len(codes), width = out.shape[1], size = codes.itemsize, i
    cdef const void *code = address(codes, n, size)
    cdef const int32_t *entry = int32s(table, len(table))
    cdef int32_t *to = int32s(out, n * width) + column
    with nogil:
        if size == 8:
            for i in range(n):
                to[i * width] = entry[(<const int64_t *>code)[i]]
        elif size == 4:
            for i in range(n):
                to[i * width] = entry[(<const int32_t *>code)[i]]
        elif size == 2:
            for i in range(n):
                to[i * width] = entry[(<const unsigned short *>code)[i]]
        else:
            for i in range(n):
                to[i * width] = entry[(<const unsigned char *>code)[i]]
