#include "linalg/hinge_dual.h"

enum { AHEAD = 4, ROWS_PER_POLL = 1024 };
static const float LEAST_FREQUENCY = 0.05f, MOST_FREQUENCY = 20, ADAPTATION = 0.2f;

void fg_hinge_dual_measure(fg_hinge_dual *dual) {
    for (int32_t i = 0; i < dual->n_rows; i++) {
        if (i % ROWS_PER_POLL == 0 && fg_interrupted(&dual->interrupt, 0)) return;
        fg_dual_row *row = dual->rows + i;
        /* By way of `coef`, since a row may name a column twice. */
        for (int64_t e = row->start; e < row->end; e++) dual->coef[dual->index[e]] += dual->value[e];
        double squares = 0;
        for (int64_t e = row->start; e < row->end; e++) {
            double *entry = dual->coef + dual->index[e];
            squares += *entry * *entry, *entry = 0;
        }
        row->step = squares;
    }
}

/* Lists each row as often as it is owed a visit, in random order. */
static int64_t schedule(fg_hinge_dual *dual) {
    double total = 0;
    for (int32_t i = 0; i < dual->n_rows; i++) total += dual->rows[i].frequency;
    const float share = (float)(dual->n_rows / total);
    int32_t *order = dual->order;
    const int64_t room = 2 * (int64_t)dual->n_rows;
    int64_t n = 0;
    for (int32_t i = 0; i < dual->n_rows; i++) {
        fg_dual_row *row = dual->rows + i;
        const float credit = row->credit + row->frequency * share;
        int64_t owed = (int32_t)credit;
        row->credit = credit - (float)owed;
        if (owed > room - n) owed = room - n;
        /* Written whether owed or not, since a branch on that could not be predicted. */
        for (int k = 0; k < FG_SPARE_VISITS; k++) order[n + k] = i;
        for (int64_t k = FG_SPARE_VISITS; k < owed; k++) order[n + k] = i;
        n += owed;
    }
    uint64_t random = dual->random;
    for (int64_t i = n - 1; i > 0; i--) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        const int64_t other = (int64_t)((random >> 32) * (uint64_t)(i + 1) >> 32);
        const int32_t held = order[i];
        order[i] = order[other], order[other] = held;
    }
    dual->random = random;
    return n;
}

static inline double dot(const int32_t *index, const double *value, int64_t n, const double *coef) {
    double even = 0, odd = 0;
    int64_t e = 0;
    for (; e + 2 <= n; e += 2) even += value[e] * coef[index[e]], odd += value[e + 1] * coef[index[e + 1]];
    return even + odd + (e < n ? value[e] * coef[index[e]] : 0);
}

static inline void fetch_entries(const fg_hinge_dual *dual, const fg_dual_row *row) {
    __builtin_prefetch(dual->index + row->start);
    __builtin_prefetch(dual->index + row->start + 16);
    for (int e = 0; e < 32; e += 8) __builtin_prefetch(dual->value + row->start + e);
}

double fg_hinge_dual_sweep(fg_hinge_dual *dual) {
    const int64_t n_visits = schedule(dual);
    const int32_t *order = dual->order;
    double *restrict coef = dual->coef;
    const double inverse_gain = dual->mean_gain > 0 ? 1 / dual->mean_gain : 0;
    double total = 0, intercept = dual->intercept, imbalance = dual->imbalance;
    for (int64_t visit = 0; visit < n_visits; visit++) {
        if (visit % ROWS_PER_POLL == 0 && fg_interrupted(&dual->interrupt, 0)) break;
        if (visit + 2 * AHEAD < n_visits) {
            __builtin_prefetch(dual->rows + order[visit + 2 * AHEAD]);
            fetch_entries(dual, dual->rows + order[visit + AHEAD]);
        }
        fg_dual_row *row = dual->rows + order[visit];
        const int32_t *index = dual->index + row->start;
        const double *value = dual->value + row->start;
        const int64_t n = row->end - row->start;
        const double slope =
            row->margin - row->sign * (dot(index, value, n, coef) + intercept) - row->softness * row->amount;
        const double change = slope * row->step > -row->amount ? slope * row->step : -row->amount;
        const double gain = change * slope / 2, pull = change * row->sign;
        if (change != 0) {
            for (int64_t e = 0; e < n; e++) coef[index[e]] += pull * value[e];
            row->amount += change, imbalance += pull, intercept += dual->intercept_weight * pull;
            total += gain;
        }
        if (inverse_gain > 0) {
            const float wanted = row->frequency * (1 + ADAPTATION * (float)(gain * inverse_gain - 1));
            row->frequency = wanted < LEAST_FREQUENCY  ? LEAST_FREQUENCY
                             : wanted < MOST_FREQUENCY ? wanted
                                                       : MOST_FREQUENCY;
        }
    }
    dual->mean_gain = total / (double)(n_visits + 1);
    dual->imbalance = imbalance, dual->intercept = intercept + dual->intercept_weight * imbalance;
    return total;
}
