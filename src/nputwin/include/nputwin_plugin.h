/* The C interface for plug-ins that implement TOSA CUSTOM operators.
 *
 * A plug-in is a shared library that defines nputwin_plugin(). It links against nothing of nputwin's.
 */
#ifndef NPUTWIN_PLUGIN_H
#define NPUTWIN_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NPUTWIN_PLUGIN_VERSION 1

/* The numbers are those of DType in TOSA's schema. */
enum {
    NPUTWIN_BOOL = 1, /* one byte, 0 or 1 */
    NPUTWIN_INT4 = 2, /* each in an int8_t */
    NPUTWIN_INT8 = 3,
    NPUTWIN_INT16 = 4,
    NPUTWIN_INT32 = 5,
    NPUTWIN_INT48 = 6, /* each in an int64_t */
    NPUTWIN_FP32 = 7,
    NPUTWIN_FP16 = 8,
    NPUTWIN_BF16 = 9,
    NPUTWIN_SHAPE = 10, /* int64_t */
    NPUTWIN_FP8E4M3 = 11,
    NPUTWIN_FP8E5M2 = 12
};

/* Elements are contiguous, in row-major order. nputwin owns the memory, which is valid only during the call. */
typedef struct {
    void *data;
    const int64_t *shape;
    int64_t size; /* the number of elements */
    int32_t rank;
    int32_t type;
} NputwinTensor;

/* Inputs must not be written. Outputs have the types and shapes that the model declares, and start as zeros.
 * A model may declare anything, so check the counts, types and sizes before you touch any data. */
typedef struct {
    const NputwinTensor *inputs;
    size_t input_count;
    const NputwinTensor *outputs;
    size_t output_count;
    const uint8_t *implementation_attrs;
    size_t implementation_attrs_size;
} NputwinCall;

typedef struct {
    const char *domain;
    const char *name;
    /* Returns NULL, or a message that outlives the call. Several threads may call it at once. */
    const char *(*compute)(const NputwinCall *call);
} NputwinOperator;

typedef struct {
    uint32_t version; /* NPUTWIN_PLUGIN_VERSION */
    uint32_t operator_count;
    const NputwinOperator *operators;
} NputwinPlugin;

/* The result, and all that it points to, must last as long as the library. */
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
const NputwinPlugin *nputwin_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
