/* The little of DLPack's binary interface (major version 1) that looking at a tensor's memory needs.
 * A framework publishes the table of functions in a capsule on its tensor type. */
#ifndef FG_DLPACK_EXCHANGE_H
#define FG_DLPACK_EXCHANGE_H

#include <stdint.h>

enum { DL_MAJOR_VERSION = 1, DL_CPU = 1, DL_FLOAT = 2 };

typedef struct {
    char *data;
    int32_t device_type, device_id, ndim;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* the tensor's own; strides count elements */
    uint64_t byte_offset;
} dl_tensor;

typedef struct {
    uint32_t major_version, minor_version;
    void *older_table;
    void (*allocate)(void), (*export_owned)(void), (*import_owned)(void);
    int (*describe)(void *python_tensor, dl_tensor *out); /* -1 with a Python exception set */
} dl_exchange;

#endif
