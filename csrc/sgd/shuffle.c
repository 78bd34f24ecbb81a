#include "sgd/shuffle.h"

#include <stdlib.h>

static uint64_t next_key(uint64_t *state) {
    uint64_t x = *state += 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93u;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93u;
    return x ^ x >> 32;
}

/* Each bit is flipped or not by the bits below it alone, so this permutes the numbers of any width. */
static uint64_t scramble(uint64_t x, const uint64_t key[6]) {
    for (int i = 0; i < 6; i += 2) {
        x += key[i];
        x ^= x * (key[i + 1] << 1);
    }
    return x;
}

static uint64_t reverse_bits(uint64_t x) {
    x = (x & 0x5555555555555555u) << 1 | (x >> 1 & 0x5555555555555555u);
    x = (x & 0x3333333333333333u) << 2 | (x >> 2 & 0x3333333333333333u);
    x = (x & 0x0f0f0f0f0f0f0f0fu) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0fu);
    return __builtin_bswap64(x);
}

/* A van der Corput sequence with Owen's scrambling, less the numbers that are too large. */
bool fg_shuffle(fg_order *order, int64_t n_rows, int64_t run_length, uint64_t seed) {
    const int64_t n_runs = n_rows / run_length;
    *order = (fg_order){n_rows, run_length, (int64_t)(next_key(&seed) % (uint64_t)n_rows), n_runs,
                        malloc((n_runs + 1) * sizeof(int64_t))};
    if (!order->runs) return false;
    uint64_t key[6];
    for (int i = 0; i < 6; i++) key[i] = next_key(&seed);
    const int spare_bits = __builtin_clzll((uint64_t)n_runs | 1);
    for (int64_t i = 0, n = 0; n < n_runs; i++) {
        order->runs[n] = (int64_t)(reverse_bits(scramble(i, key)) >> spare_bits);
        n += order->runs[n] < n_runs;
    }
    order->runs[n_runs] = n_runs; /* the rows left over */
    return true;
}

void fg_rows_at(const fg_order *order, int64_t first, ptrdiff_t count, bool in_turn, int64_t *rows) {
    if (!order->runs) {
        for (ptrdiff_t i = 0; i < count; i++) rows[i] = first + i;
        return;
    }
    const int64_t length = order->run_length, n_rows = order->n_rows;
    const int64_t *run = order->runs + first / length;
    int64_t at = 0, within = first % length;
    for (; in_turn && within == 0 && at + FG_RUNS_IN_TURN * length <= count; at += FG_RUNS_IN_TURN * length)
        for (int k = 0; k < FG_RUNS_IN_TURN; k++) {
            int64_t row = *run++ * length + order->rotation;
            for (int64_t i = 0; i < length; i++, row++)
                rows[at + i * FG_RUNS_IN_TURN + k] = row < n_rows ? row : row - n_rows;
        }
    for (; at < count; within = 0) {
        int64_t row = *run++ * length + order->rotation + within;
        for (; within < length && at < count; within++, row++) rows[at++] = row < n_rows ? row : row - n_rows;
    }
}
