/* Problems as cuDNN sees them, and its plans for them. Planning touches no memory and needs no
 * more than a description of the device, so tests can put these very graphs to the real library.
 * This header includes none of Lockstep's, since the C++ file behind it is slow to compile. */
#ifndef LK_CUDA_CUDNN_GRAPHS_H
#define LK_CUDA_CUDNN_GRAPHS_H

#include <cudnn.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { LK_CUDNN_AXES = 5, LK_CUDNN_ARRAYS = 11, LK_CUDNN_ALIGNMENT = 16 };

/* The device to plan for: that of the handle, or without one, cuDNN's JSON description of it. */
typedef struct {
    cudnnHandle_t handle;
    const char *description;
    int capability; /* 90 for sm_90 */
} lk_cudnn_target;

typedef struct {
    int64_t axes; /* 0 for an array that the problem lacks */
    int64_t shape[LK_CUDNN_AXES], stride[LK_CUDNN_AXES];
    int32_t type;      /* a cudnnDataType_t */
    int32_t alignment; /* bytes */
} lk_cudnn_array;

/* A convolution's arrays are [rows or outputs, channels, two or three spatial axes]. Each gradient
 * goes by the name of what it is the gradient of. */
enum { LK_CUDNN_X, LK_CUDNN_FILTERS, LK_CUDNN_Y };

/* Attention's arrays are [batch, heads, positions, size]. The two counts are int32 [batch, 1, 1, 1]
 * and come together. With DOUT and the three gradients, it is the backward pass. */
enum {
    LK_CUDNN_Q,
    LK_CUDNN_K,
    LK_CUDNN_V,
    LK_CUDNN_OUT,
    LK_CUDNN_DOUT,
    LK_CUDNN_DQ,
    LK_CUDNN_DK,
    LK_CUDNN_DV,
    LK_CUDNN_LOG_SUM,
    LK_CUDNN_QUERY_COUNTS,
    LK_CUDNN_KEY_COUNTS
};

/* It has no padding, so memcmp compares two. */
typedef struct {
    lk_cudnn_array array[LK_CUDNN_ARRAYS];
    int64_t result, tf32, stride[3], padding[3], dilation[3]; /* of a convolution */
    int64_t causal;                                           /* of attention */
    double scale;
} lk_cudnn_problem;

typedef struct {
    void *graph; /* NULL if cuDNN refused */
    int64_t workspace;
    char complaint[240]; /* why it refused, or why a run failed */
} lk_cudnn_plan;

/* `build` fills in a zeroed plan. Its engine is deterministic, is ranked by cuDNN's heuristics and
 * not by timing, and narrows no operand unless `tf32` allows it. `run` queues the work on the
 * handle's stream and says whether it could; `data` is indexed like the problem's arrays. */
typedef struct {
    void (*build)(const lk_cudnn_target *target, const lk_cudnn_problem *problem,
                  lk_cudnn_plan *plan);
    bool (*run)(cudnnHandle_t handle, lk_cudnn_plan *plan, void *const data[LK_CUDNN_ARRAYS],
                void *workspace);
    void (*destroy)(void *graph);
} lk_cudnn_planner;

extern const lk_cudnn_planner lk_cudnn_convolution_planner, lk_cudnn_attention_planner;

#ifdef __cplusplus
}
#endif

#endif
