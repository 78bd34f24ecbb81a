/* The ways in which an array of numbers may be stored. */
#ifndef FG_FORMATS_H
#define FG_FORMATS_H

/* Each constant is the size of a number in bytes. A bfloat16 is the upper half of a float32. */
typedef enum { FG_AS_BFLOAT16 = 2, FG_AS_FLOAT32 = 4, FG_AS_FLOAT64 = 8 } fg_format;

#endif
