/* cuDNN's descriptors as bags of attributes. */
#ifndef LK_TESTS_CUDNN_DESCRIPTORS_H
#define LK_TESTS_CUDNN_DESCRIPTORS_H

#include "tests/cuda_double/cudnn_work.h"

typedef struct {
    cudnnBackendDescriptorType_t kind;
    bool finished;
    int references;
    struct double_attribute *attributes;
} double_descriptor;

/* Copies up to `most` values, which must have this type. Returns how many there are. */
int64_t double_get(const double_descriptor *owner, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values);
/* The descriptor that is the attribute's value, or NULL. */
double_descriptor *double_part(const double_descriptor *owner, cudnnBackendAttributeName_t name);

/* Fills in all but the addresses and the workspace. */
void double_read_graph(const double_descriptor *graph, double_cudnn_work *work);

#endif
