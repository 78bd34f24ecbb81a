#include "sgd/batch_columns.h"

#include "sgd/lazy_params.h"

#if FG_BITS == 64

enum { FETCH_AHEAD = 32 }; /* entries */

/* While a column is in use, `record_of` holds the complement of its place, and what it held before is in the
 * upper half of `used`. The promoted columns take the first places. */
INLINE ptrdiff_t narrow(fg_block block, fg_type index_type, bool has_values, int32_t *record_of,
                        int64_t *restrict used, const fg_narrow_batch to) {
    block.indices.type = index_type;
    const ptrdiff_t last = first_entry(&block, block.n_rows) - 1;
    ptrdiff_t count = to.n_promoted, at = 0;
    for (ptrdiff_t i = 0, e = 0; i < block.n_rows; i++) {
        to.row_starts[i] = at;
        for (const ptrdiff_t end = first_entry(&block, i + 1); e < end; e++) {
            const ptrdiff_t ahead = e + FETCH_AHEAD < last ? e + FETCH_AHEAD : last;
            __builtin_prefetch(record_of + integer_at(&block.indices, ahead), 1);
            const ptrdiff_t column = integer_at(&block.indices, e);
            if (!has_values && column < 0) continue;
            const double value = has_values ? value_at(&block.values, e) : 1;
            /* New and known columns come in no order, so they take the same path. */
            const int64_t held = record_of[column], is_known = held >> 63;
            const ptrdiff_t place = (~held & is_known) | (count & ~is_known);
            used[count] = (int64_t)((uint64_t)held << 32) | column;
            count += 1 + is_known;
            record_of[column] = ~(int32_t)place;
            if (__builtin_expect(place >= to.n_promoted, 1))
                to.places[at] = (int32_t)(place - to.n_promoted), to.values[at++] = value;
            else if (has_values) ((double *)to.dense)[i * to.n_promoted + place] += value;
            else ((uint8_t *)to.dense)[i * to.n_promoted + place] = 1;
        }
    }
    to.row_starts[block.n_rows] = at;
    return count;
}

static void measure(const fg_narrow_batch to, ptrdiff_t n_rows, ptrdiff_t count) {
    double *moments[] = {to.sum, to.squares, to.max_abs};
    for (int i = 0; i < 3; i++) memset(moments[i], 0, count * sizeof(double));
    for (ptrdiff_t i = 0, e = 0; i < n_rows; i++) {
        const double weight = to.weight ? to.weight[i] : 1, counts = weight > 0;
        for (const ptrdiff_t end = to.row_starts[i + 1]; e < end; e++) {
            const int32_t place = to.places[e];
            const double value = to.values[e], size = counts * fabs(value), before = to.max_abs[place];
            to.sum[place] += weight * value, to.squares[place] += weight * value * value;
            to.max_abs[place] = before > size ? before : size;
        }
    }
}

ptrdiff_t VARIANT(fg_narrow)(const fg_block *block, const fg_sparse_history *history,
                             const fg_narrow_batch *to) {
    const ptrdiff_t first = to->n_stored_dense, n_promoted = to->n_promoted;
    int32_t *record_of = history->record_of + first;
    int64_t *used = to->columns;
    for (ptrdiff_t j = 0; j < n_promoted; j++) {
        const int64_t column = to->promoted[j] - first;
        used[j] = (int64_t)record_of[column] << 32 | column;
        record_of[column] = ~(int32_t)j;
    }
    ptrdiff_t count = !block->values.data             ? narrow(*block, FG_I32, false, record_of, used, *to)
                      : block->indices.type == FG_I32 ? narrow(*block, FG_I32, true, record_of, used, *to)
                                                      : narrow(*block, FG_I64, true, record_of, used, *to);
    for (ptrdiff_t j = 0; j < count; j++) {
        const uint32_t column = (uint32_t)used[j];
        record_of[column] = (int32_t)(used[j] >> 32);
        if (j >= n_promoted) to->columns[j - n_promoted] = first + column;
    }
    count -= n_promoted;
    if (count == 0) to->columns[count++] = first; /* a design needs a column */
    measure(*to, block->n_rows, count);
    return count;
}

/* Roughly the geometric mean of those that are not zero, since a number's upper bits are its logarithm. */
static double typical_size(const double *sizes, ptrdiff_t n) {
    int64_t total = 0, count = 0;
    for (ptrdiff_t j = 0; j < n; j++) total += (scale_bits){sizes[j]}.bits >> 32, count += sizes[j] > 0;
    return count ? (scale_bits){.bits = total / count << 32}.value : 0;
}

/* A column's first few values say little about its size, and a coefficient scaled to tiny ones would be wild
 * on the next. So the column starts out somewhat larger than the typical one, and each of its own values
 * halves that square. */
INLINE vec expected_square(vec max_abs, vec squares, double typical, double mean_weight) {
    const vec own = max_abs * max_abs, n_values = squares / (own * mean_weight + DBL_MIN);
    return vmax(own, 8 * typical * typical * vexp(n_values * -0.6931));
}

void VARIANT(fg_rescale)(const fg_column_values *values, fg_batch_moments *moments) {
    const fg_column_values to = *values;
    const fg_batch_moments batch = *moments;
    vec total = {0}, squared_sums = {0}, most = {0};
    vmask leapt = {0};
    const double typical = typical_size(batch.max_abs, to.count);
    for (ptrdiff_t j = 0; j < to.count; j += LANES) {
        const ptrdiff_t n = to.count - j < LANES ? to.count - j : LANES;
        const vec of_batch = fg_rule_load(batch.squares + j, n), before = fg_rule_load(to.max_abs + j, n);
        const vec squares = fg_rule_load(to.squares + j, n) + of_batch;
        const vec max_abs = vmax(before, fg_rule_load(batch.max_abs + j, n));
        vec scale = vsplat(1);
        if (batch.least_share > 0) {
            const vec least =
                batch.least_share * expected_square(max_abs, squares, typical, batch.mean_weight);
            const vec spread = vmax(least, squares * (1 / batch.weight)) + batch.ridge;
            scale = (vec)((vmask)(1 / vsqrt(vselect(spread == 0, scale, spread))) & ~STEP_BITS);
            leapt |= (vmask)(max_abs > batch.leap * before) & (vmask)(before > 0);
        }
        fg_rule_store(to.squares + j, squares, n), fg_rule_store(batch.max_abs + j, max_abs, n);
        fg_rule_store(to.scale + j, scale, n);
        const vec scaled_sum = fg_rule_load(batch.sum + j, n) * scale, scaled = of_batch * scale * scale;
        total += scaled, squared_sums += scaled_sum * scaled_sum, most = vmax(most, scaled);
    }
    moments->total_squares = vsum(total), moments->squared_sums = vsum(squared_sums);
    moments->most_squares = 0, moments->has_leapt = vany(leapt);
    for (int i = 0; i < LANES; i++) moments->most_squares = fmax(moments->most_squares, most[i]);
}

#endif
