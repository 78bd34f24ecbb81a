/* Usage: test_core [the instruction set that this processor should choose] */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "check.h"

enum { MOST_PRINTED = 5, MOST_ALLOCATIONS = 4096 };

static int failed_checks, n_passed, n_failed, n_allocations;
static void *allocations[MOST_ALLOCATIONS];
static uint64_t random_state;

void check_near(double actual, double expected, double tolerance, const char *what, const char *file, int line) {
    if (actual == expected || (isfinite(expected) && fabs(actual - expected) <= tolerance)) return;
    if (failed_checks++ < MOST_PRINTED) printf("%s:%d: %s is %.17g, not %.17g\n", file, line, what, actual, expected);
}

double random_number(void) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (double)(random_state >> 40) / (1 << 23) - 1;
}

void *allocate(size_t bytes) {
    void *memory = calloc(bytes, 1);
    if (!memory || n_allocations == MOST_ALLOCATIONS) abort();
    return allocations[n_allocations++] = memory;
}

static void finish(const char *test, const char *precision) {
    if (failed_checks) printf("FAILED: %s %s %s\n", test, fg_isa_name(fg_active_isa), precision);
    ++*(failed_checks ? &n_failed : &n_passed);
    while (n_allocations) free(allocations[--n_allocations]);
    failed_checks = 0;
    random_state = 0;
}

static void test_elementary(fg_precision precision) { elementary_checks(precision)(); }

static const struct {
    const char *name;
    void (*run)(fg_precision);
} tests[] = {{"elementary", test_elementary}, {"step", test_step},   {"refused step", test_refused_step},
             {"row step", test_row_step},     {"bfloat16 step", test_bfloat16_step},
             {"pass", test_pass},             {"epoch", test_epoch}, {"lbfgs", test_lbfgs}};

int main(int argc, char **argv) {
    test_pool();
    finish("pool", "");
    for (fg_isa isa = FG_BASELINE; isa < FG_ISA_COUNT; isa++) {
        if (!fg_isa_available(isa)) continue;
        fg_active_isa = isa;
        for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
            tests[i].run(FG_FLOAT32), finish(tests[i].name, "float32");
            tests[i].run(FG_FLOAT64), finish(tests[i].name, "float64");
        }
    }
    if (argc > 1) {
        CHECK(strcmp(fg_isa_name(fg_active_isa), argv[1]) == 0);
        finish("choice of", "");
    }
    printf("%s: %d passed, %d failed\n", fg_isa_name(fg_active_isa), n_passed, n_failed);
    return n_failed > 0;
}
