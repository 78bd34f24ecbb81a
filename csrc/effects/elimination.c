#include "effects/elimination.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NONE = -1, ELIMINATED = -1 };

/* An entry off the diagonal, with links to the next entry of each of its two unknowns. */
typedef struct {
    int32_t ends[2], next[2];
    double value;
} edge;

typedef struct {
    int32_t first_edge, degree;
    int32_t previous, next; /* among the unknowns of this degree */
} node;

/* Entries are found by hashing, so that an update costs the same beside an unknown of any degree. */
typedef struct {
    node *nodes;
    int32_t *first_of_degree;
    edge *edges;
    int32_t n_edges;
    int32_t *slots; /* twice as many as there is room for edges */
    int bits;
} graph;

static int32_t *slot_of(const graph *g, int32_t low, int32_t high) {
    const uint64_t key = (uint64_t)low << 32 | (uint32_t)high, mask = (UINT64_C(1) << g->bits) - 1;
    for (uint64_t at = key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - g->bits);; at = (at + 1) & mask) {
        const int32_t e = g->slots[at];
        if (e == NONE || (g->edges[e].ends[0] == low && g->edges[e].ends[1] == high)) return g->slots + at;
    }
}

static bool reserve(graph *g, int64_t n_edges) {
    if (g->slots && 2 * n_edges <= INT64_C(1) << g->bits) return true;
    while (2 * n_edges > INT64_C(1) << g->bits) g->bits++;
    const size_t n_slots = (size_t)1 << g->bits;
    edge *edges = g->bits < 32 ? realloc(g->edges, n_slots / 2 * sizeof(edge)) : NULL;
    if (!edges) return false;
    free(g->slots);
    g->edges = edges, g->slots = malloc(n_slots * sizeof(int32_t));
    if (!g->slots) return false;
    memset(g->slots, NONE, n_slots * sizeof(int32_t));
    for (int32_t e = 0; e < g->n_edges; e++) *slot_of(g, edges[e].ends[0], edges[e].ends[1]) = e;
    return true;
}

static void add_to_entry(graph *g, int32_t a, int32_t b, double value) {
    const int32_t low = a < b ? a : b, high = a < b ? b : a;
    int32_t *slot = slot_of(g, low, high);
    if (*slot == NONE) {
        node *first = g->nodes + low, *second = g->nodes + high;
        g->edges[g->n_edges] = (edge){{low, high}, {first->first_edge, second->first_edge}, 0};
        *slot = first->first_edge = second->first_edge = g->n_edges++;
        first->degree++, second->degree++;
    }
    g->edges[*slot].value += value;
}

static void enqueue(graph *g, int32_t i) {
    node *n = g->nodes + i;
    n->previous = NONE, n->next = g->first_of_degree[n->degree];
    if (n->next != NONE) g->nodes[n->next].previous = i;
    g->first_of_degree[n->degree] = i;
}

static void dequeue(graph *g, int32_t i) {
    const node *n = g->nodes + i;
    *(n->previous == NONE ? g->first_of_degree + n->degree : &g->nodes[n->previous].next) = n->next;
    if (n->next != NONE) g->nodes[n->next].previous = n->previous;
}

static void eliminate_one(graph *g, fg_sparse_factor *factor, int32_t pivot) {
    fg_multiplier *column = factor->multipliers + factor->n_multipliers;
    const double size = factor->diagonal[pivot];
    ptrdiff_t count = 0;
    dequeue(g, pivot);
    g->nodes[pivot].degree = ELIMINATED;
    for (int32_t e = g->nodes[pivot].first_edge; e != NONE;) {
        const edge *entry = g->edges + e;
        const int side = entry->ends[1] == pivot;
        const int32_t other = entry->ends[!side];
        if (g->nodes[other].degree != ELIMINATED) {
            column[count++] = (fg_multiplier){pivot, other, entry->value / size};
            dequeue(g, other);
            g->nodes[other].degree--;
        }
        e = entry->next[side];
    }
    for (ptrdiff_t i = 0; i < count; i++) {
        const double entry = column[i].multiplier * size;
        factor->diagonal[column[i].other] -= entry * column[i].multiplier;
        for (ptrdiff_t j = 0; j < i; j++)
            add_to_entry(g, column[i].other, column[j].other, -entry * column[j].multiplier);
    }
    for (ptrdiff_t i = 0; i < count; i++) enqueue(g, column[i].other);
    factor->n_multipliers += count, factor->n_eliminated++;
}

static fg_status eliminate_all(graph *g, fg_sparse_factor *factor, const double *least, int64_t most_updates,
                               int64_t most_edges) {
    ptrdiff_t room = 0;
    for (int64_t degree = 0; factor->n_eliminated<factor->n; degree -= degree> 0) {
        while (g->first_of_degree[degree] == NONE) degree++;
        const int64_t updates = degree * (degree - 1) / 2;
        if ((most_updates -= updates) < 0 || g->n_edges + updates > most_edges) break;
        if (degree > 8 && fg_interrupted(&factor->interrupt, 0)) return FG_INTERRUPTED;
        if (!reserve(g, g->n_edges + updates)) return FG_NO_MEMORY;
        if (factor->n_multipliers + degree >= room) {
            room = 2 * (factor->n_multipliers + degree) + 1;
            fg_multiplier *larger = realloc(factor->multipliers, room * sizeof(fg_multiplier));
            if (!larger) return FG_NO_MEMORY;
            factor->multipliers = larger;
        }
        const int32_t pivot = g->first_of_degree[degree];
        factor->diagonal[pivot] = fmax(factor->diagonal[pivot], least[pivot]);
        eliminate_one(g, factor, pivot);
    }
    for (ptrdiff_t i = 0; i < factor->n; i++) factor->diagonal[i] = fmax(factor->diagonal[i], least[i]);
    return FG_DONE;
}

fg_status fg_eliminate(fg_sparse_factor *factor, const int64_t *starts, const int32_t *indices,
                       const double *values, const double *least, int64_t most_updates, int64_t most_fill) {
    const ptrdiff_t n = factor->n;
    int64_t n_entries = 0;
    for (int32_t i = 0; i < n; i++)
        for (int64_t e = starts[i]; e < starts[i + 1]; e++) n_entries += indices[e] > i;
    graph g = {malloc((n + 1) * sizeof(node)), malloc((n + 1) * sizeof(int32_t)), .bits = 4};
    fg_status status = FG_NO_MEMORY;
    if (g.nodes && g.first_of_degree && reserve(&g, n_entries)) {
        for (int32_t i = 0; i < n; i++) g.nodes[i] = (node){NONE}, g.first_of_degree[i] = NONE;
        for (int32_t i = 0; i < n; i++)
            for (int64_t e = starts[i]; e < starts[i + 1]; e++)
                if (indices[e] > i) add_to_entry(&g, i, indices[e], values[e]);
        for (int32_t i = 0; i < n; i++) enqueue(&g, i);
        status = eliminate_all(&g, factor, least, most_updates, n_entries + most_fill);
    }
    free(g.nodes), free(g.first_of_degree), free(g.edges), free(g.slots);
    return status;
}

static inline void subtract_multiple(double *restrict to, const double *restrict from, double multiplier) {
    for (int j = 0; j < FG_BUNDLE; j++) to[j] -= multiplier * from[j];
}

void fg_solve_eliminated(const fg_sparse_factor *factor, double *table) {
    double(*rows)[FG_BUNDLE] = (double(*)[FG_BUNDLE])table;
    const fg_multiplier *m = factor->multipliers;
    for (ptrdiff_t e = 0; e < factor->n_multipliers; e++)
        subtract_multiple(rows[m[e].other], rows[m[e].pivot], m[e].multiplier);
    for (ptrdiff_t i = 0; i < factor->n; i++)
        for (int j = 0; j < FG_BUNDLE; j++) rows[i][j] /= factor->diagonal[i];
    for (ptrdiff_t e = factor->n_multipliers; e-- > 0;)
        subtract_multiple(rows[m[e].pivot], rows[m[e].other], m[e].multiplier);
}
