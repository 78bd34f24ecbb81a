# Conjugate axes: the small-matrix work of the check that ends a run of `minimize`.

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy

cdef double CHORD_DOUBT = 0.1  # the share of an axis's curvature that may be error
cdef double LEAST_CHORD_SHARE = 1e-3  # of its chords' curvature, that an axis must keep


cdef inline double inner(const double *a, const double *b, Py_ssize_t size) noexcept:
    return fg_dot(FG_FLOAT64)(<void *>a, <void *>b, size)


cdef inline void add_multiple(double *out, double factor, const double *vector, Py_ssize_t size) noexcept:
    fg_move(FG_FLOAT64)(out, out, factor, <void *>vector, size)


cdef class Axes:
    cdef readonly object lines, changes
    cdef public Py_ssize_t count
    cdef Py_ssize_t size, capacity
    cdef object free
    cdef const unsigned char *is_free
    cdef double *line_rows
    cdef double *change_rows

    def __cinit__(self, Py_ssize_t capacity, free):
        self.size, self.capacity, self.free = len(free), capacity, free
        self.lines, self.changes = numpy.empty((capacity, self.size)), numpy.empty((capacity, self.size))
        self.line_rows = doubles(self.lines, capacity * self.size)
        self.change_rows = doubles(self.changes, capacity * self.size)
        self.is_free = <unsigned char *>address(free, self.size, 1)

    cdef inline double *line(self, Py_ssize_t k) noexcept:
        return self.line_rows + k * self.size

    cdef inline double *change(self, Py_ssize_t k) noexcept:
        return self.change_rows + k * self.size

    def conjugate(self, line):
        result = new_array(self.size)
        cdef double *out = doubles(result, self.size)
        memcpy(out, doubles(line, self.size), self.size * sizeof(double))
        cdef Py_ssize_t k
        for k in range(min(self.count, self.capacity)):
            add_multiple(out, -inner(self.change(k), out, self.size), self.line(k), self.size)
        return result

    def variables_left(self, sizes):
        cdef Py_ssize_t i, k, pivot, later, n = self.size, count = min(self.count, self.capacity)
        cdef _Vector size = hold_vector(sizes)
        if size.size != n:
            raise ValueError("the sizes do not fit the axes")
        storage = new_array(count * n)
        cdef double *rows = doubles(storage, count * n)
        cdef double *row
        for k in range(count):
            for i in range(n):
                rows[k * n + i] = self.line(k)[i] / size.at(i)
        left = [i for i in range(n) if self.is_free[i]]
        # Gaussian elimination, in which each axis takes the variable that it moves most.
        for k in range(min(count, len(left))):
            row, pivot = rows + k * n, left[0]
            for i in left:
                pivot = i if fabs(row[i]) > fabs(row[pivot]) else pivot
            left.remove(pivot)
            for later in range(k + 1, count):
                add_multiple(rows + later * n, -rows[later * n + pivot] / row[pivot], row, n)
        return left

    def append(self, line, change, double curvature):
        return self.add(doubles(line, self.size), doubles(change, self.size), curvature)

    cdef bint add(self, const double *line, const double *change, double curvature) except -1:
        if not 0 <= self.count < self.capacity:
            raise ValueError("there is no room for another axis")
        cdef double *new_line = self.line(self.count)
        cdef double *new_change = self.change(self.count)
        cdef double share, overlap = 0, scale = 1 / sqrt(curvature)
        cdef Py_ssize_t i, k
        for i in range(self.size):
            new_line[i], new_change[i] = scale * line[i], scale * change[i] if self.is_free[i] else 0
        for k in range(self.count):
            share = inner(self.line(k), new_change, self.size)
            add_multiple(new_change, -share, self.change(k), self.size)
            overlap += share * share
        if overlap > 0.1:
            return False
        self.count += 1
        return True

    def adopt_chords(self, point, visited, reach):
        cdef Py_ssize_t i, n = self.size, count = 0
        cdef _Vector x = hold_vector(point.x), gradient = hold_vector(point.gradient, x)
        cdef _Vector farthest = hold_vector(reach, x), other_x, other_gradient
        if x.size != n:
            raise ValueError("the point does not fit the axes")
        storage = numpy.empty(len(visited) * (2 * n + 1))
        cdef double *lines = doubles(storage, len(storage))
        cdef double *changes = lines + len(visited) * n
        cdef double *errors = changes + len(visited) * n
        cdef double value = point.value, noise = point.noise, slope, curvature, step, change, error
        for other in visited:
            other_x, other_gradient = hold_vector(other.x, x), hold_vector(other.gradient, x)
            slope = curvature = 0
            for i in range(n):
                step, change = other_x.at(i) - x.at(i), other_gradient.at(i) - gradient.at(i)
                if not fabs(step) <= farthest.at(i) * self.is_free[i]:
                    break
                lines[count * n + i], changes[count * n + i] = step, change if self.is_free[i] else 0
                slope += step * gradient.at(i)
                curvature += step * change
            else:
                error = 6 * fabs(<double>other.value - value - slope - curvature / 2) + noise
                if error < CHORD_DOUBT * curvature:
                    errors[count] = sqrt(error)
                    count += 1
        return self.combine_chords(lines, changes, errors, count)

    cdef list combine_chords(self, double *lines, double *changes, double *errors, Py_ssize_t count):
        """Gram and Schmidt's process on the chords' weights, skipping what their errors leave in doubt."""
        cdef Py_ssize_t i, j, k, n = self.size
        storage = numpy.zeros(3 * count * count + count + 2 * n)
        cdef double *mixed = doubles(storage, len(storage))
        cdef double *doubts = mixed + count * count
        cdef double *combinations = doubts + count * count
        cdef double *pulls = combinations + count * count
        cdef double *line = pulls + count
        cdef double *change = line + n
        cdef double *weights
        cdef double one_way, other_way, curvature, doubt, parts
        for i in range(count):
            combinations[i * count + i] = 1
            for j in range(i + 1):
                one_way = inner(lines + i * n, changes + j * n, n)
                other_way = inner(lines + j * n, changes + i * n, n)
                mixed[i * count + j] = mixed[j * count + i] = (one_way + other_way) / 2
                doubts[i * count + j] = fabs(one_way - other_way) + errors[i] * errors[j]
                doubts[j * count + i] = doubts[i * count + j]
        lengths = []
        for k in range(count):
            weights, doubt, parts = combinations + k * count, 0, 0
            for i in range(count):
                pulls[i] = inner(mixed + i * count, weights, k + 1)
            for i in range(k + 1):
                parts += weights[i] * weights[i] * mixed[i * count + i]
                for j in range(k + 1):
                    doubt += fabs(weights[i] * weights[j]) * doubts[i * count + j]
            curvature = inner(weights, pulls, k + 1)
            if self.count == self.capacity:
                break
            if not (curvature > doubt / CHORD_DOUBT and curvature > LEAST_CHORD_SHARE * parts):
                continue
            for i in range(n):
                line[i] = change[i] = 0
            for i in range(k + 1):
                add_multiple(line, weights[i], lines + i * n, n)
                add_multiple(change, weights[i], changes + i * n, n)
            if not self.add(line, change, curvature):
                continue
            lengths.append(sqrt(curvature))
            for i in range(k + 1, count):
                add_multiple(
                    combinations + i * count,
                    -inner(combinations + i * count, pulls, count) / curvature,
                    weights,
                    k + 1,
                )
        return lengths


def chord(point, other):
    cdef _Vector x = hold_vector(point.x), gradient = hold_vector(point.gradient, x)
    cdef _Vector other_x = hold_vector(other.x, x), other_gradient = hold_vector(other.gradient, x)
    line, change = new_array(x.size), new_array(x.size)
    cdef double *step = doubles(line, x.size)
    cdef double *difference = doubles(change, x.size)
    cdef double slope = 0, curvature = 0
    cdef Py_ssize_t i
    for i in range(x.size):
        step[i], difference[i] = other_x.at(i) - x.at(i), other_gradient.at(i) - gradient.at(i)
        slope += step[i] * gradient.at(i)
        curvature += step[i] * difference[i]
    return line, change, slope, curvature


def relative_extent(line, x, least_sizes):
    cdef _Vector position = hold_vector(x), least = hold_vector(least_sizes, position)
    cdef _Vector along = hold_vector(line)
    if along.size != position.size:
        raise ValueError("the line does not fit the position")
    cdef double extent = 0, size, length
    cdef Py_ssize_t i
    for i in range(along.size):
        length, size = fabs(along.at(i)), max(fabs(position.at(i)), least.at(i))
        if length != length:
            return length
        if length > extent * size:
            extent = length / size
    return extent
