/* Plain descent on sparse coordinates, straight from a batch's entries.
 *
 * Its step is linear in the gradient, so each entry can add its own share, and L2 decay can be one factor for
 * all the coordinates of the same scale. A coordinate is then a single number, `weight = param / factor`, and
 * neither rests nor wakes. */
#ifndef FG_DIRECT_H
#define FG_DIRECT_H

#include "sgd/lazy_params.h"

enum { MOST_GRADES = 256 };

typedef struct {
    real *weights; /* of the sparse coordinates; NULL where this way does not apply */
    void *memory;  /* to free */

    /* Private to direct.c. A grade is one of the scales that occur. */
    const lazy_params *active;
    uint8_t *grade_of;
    int n_grades;
    real scale[MOST_GRADES], decay_rate[MOST_GRADES];
} direct_steps;

#define direct_init VARIANT(fg_direct_init)
#define direct_prepare VARIANT(fg_direct_prepare)
#define direct_finish VARIANT(fg_direct_finish)

/* Takes the sparse coordinates over from a lazy set, if it can. False when out of memory. */
bool direct_init(direct_steps *d, const lazy_params *a, ptrdiff_t n_steps);

/* For the n entries of the batch of `step`, whose summed gradient counts `share` times: what each multiplies
 * its weight by in the predictor, and its row's slope by in the step. */
void direct_prepare(const direct_steps *d, ptrdiff_t step, double share, const int32_t *index,
                    const real *value, ptrdiff_t n, real *forward, real *backward);

/* Stores the parameters in the plan, after `step` steps. */
void direct_finish(const direct_steps *d, ptrdiff_t step);

#endif
