#include "arena.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

void *fg_allocate_zeroed(size_t bytes) {
    char *memory = calloc(bytes, 1);
#ifdef MADV_HUGEPAGE
    /* Sparse columns are visited at random, and with small pages most of the time goes on finding the page. */
    const size_t skipped = -(uintptr_t)memory % 4096;
    if (memory && bytes >= 4 << 20) madvise(memory + skipped, bytes - skipped, MADV_HUGEPAGE);
#endif
    return memory;
}
