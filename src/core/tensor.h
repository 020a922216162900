/* Inside a tensor. Every function here passes NULL through, and puts what it makes in the current
 * pool. None records history: that is lk_apply's job (graph/op.h). */
#ifndef LK_CORE_TENSOR_H
#define LK_CORE_TENSOR_H

#include "lockstep/tensor.h"
#include "src/core/error.h"
#include "src/core/storage.h"

enum { LK_INLINE_INPUTS = 6, LK_MAX_SAVED = 4 };

/* An op's settings. They are written to model files as they are, so their meaning is fixed. */
typedef struct {
    int64_t integer[16];
    double number[4];
} lk_attributes;

/* How a tensor was computed. It holds a reference to each input and each saved tensor. */
typedef struct lk_node {
    const struct lk_op *op;
    uint64_t order; /* rises with time, so sorting by it puts inputs before their users */
    lk_attributes attributes;
    int input_count;
    lk_tensor **input; /* LK_NONE for one left out */
    lk_tensor *saved[LK_MAX_SAVED];
    void *context; /* freed with the node; for ops that are not built in */
    bool released; /* backward has reused what it needs */
    bool recorded; /* its forward runs when a program is replayed */
    /* Set by a forward whose backward adds `second_grad`, if there is one, to the gradient that it
     * is given. That saves a pass over memory where the result has two users. */
    bool adds_second_grad;
    lk_tensor *second_grad; /* held only during backward */
    lk_tensor *prepared;    /* likewise; see lk_may_prepare */
    lk_tensor *inline_input[LK_INLINE_INPUTS];
} lk_node;

/* Where a batch's rows lie in a tensor; see graph/rows.h. */
typedef struct {
    enum { LK_ROWS_UNKNOWN, LK_ROWS_NONE, LK_ROWS_LOST, LK_ROWS_ALONG } kind;
    int axis;
    int64_t lead; /* the axis is [lead, rows, any rest], flattened */
} lk_row_place;

/* Whether values come from lk_grad, which backward treats as a constant. */
typedef enum { LK_NO_GRADIENT_USED, LK_GRADIENT_USED, LK_GRADIENT_TERM_ADDED } lk_gradient_use;

struct lk_tensor {
    lk_device *device;
    lk_storage *storage; /* NULL once backward has released the values */
    int64_t offset;      /* elements, as are the strides */
    lk_shape shape;
    int64_t stride[LK_MAX_AXES];
    lk_dtype dtype;
    char *name;

    int references; /* its pool, the nodes that use it, and lk_retain */
    lk_pool *pool;
    lk_tensor *newer, *older;

    lk_node *node; /* NULL for a leaf */
    bool requires_grad, keep, has_grad;
    bool tracked;        /* see lk_track */
    lk_tensor *grad;     /* contiguous; never replaced while a recording may refer to it */
    lk_tensor *targets;  /* of a loss: the one-element count that it is a mean over */
    lk_tensor *observed; /* of a statistic in an optimizer: its "gradient"; see lk_segment */
    lk_row_place rows;
    lk_gradient_use gradient_use;

    /* Scratch for a walk over the graph. */
    uint64_t visit;
    int users, users_left;
    lk_tensor *flow; /* the gradient on its way down */
};

struct lk_pool {
    lk_tensor *newest;
};

extern lk_recycler lk_node_recycler;

lk_tensor *lk_retain(lk_tensor *tensor);
void lk_release(lk_tensor *tensor);
/* Makes `*slot` hold a reference to `tensor`, which may be NULL, in place of what it held. */
void lk_hold(lk_tensor **slot, lk_tensor *tensor);
/* Takes over one reference to `storage`. Row-major. */
lk_tensor *lk_tensor_on(lk_storage *storage, lk_shape shape, lk_dtype dtype);

/* A pool on the C stack for the library's own temporaries. Inside one, ops keep no history. */
typedef struct lk_scope {
    lk_pool pool;
    struct lk_scope *outer;
    int entered_count; /* pools, when it opened */
} lk_scope;
void lk_scope_open(lk_scope *scope);
/* Frees the temporaries, and returns `result` (which may be NULL) to the enclosing pool. */
lk_tensor *lk_scope_close(lk_scope *scope, lk_tensor *result);
bool lk_in_scope(void);

/* Uninitialised and row-major. While recording, its memory is planned. */
lk_tensor *lk_new(lk_device *device, lk_shape shape, lk_dtype dtype);
/* Without memory, even if nothing is being recorded. */
lk_tensor *lk_new_planned(lk_device *device, lk_shape shape, lk_dtype dtype);
/* With the shape of `model` and its order of axes in memory, so channels-last stays so. */
lk_tensor *lk_new_like(const lk_tensor *model, lk_dtype dtype);
/* `order` lists the axes from the slowest to the fastest. */
lk_tensor *lk_new_ordered(lk_device *device, lk_shape shape, lk_dtype dtype, const int *order);
/* Zeroed at once, even while recording. */
lk_tensor *lk_new_lasting_zeros(lk_device *device, lk_shape shape, lk_dtype dtype);
/* A copy of row-major host memory, made at once, even while recording. */
lk_tensor *lk_new_from_host(lk_device *device, lk_shape shape, lk_dtype dtype, const void *data);

/* A view, unchecked. `offset` is from the tensor's first element; NULL strides are row-major. */
lk_tensor *lk_strided(const lk_tensor *tensor, lk_shape shape, const int64_t *strides,
                      int64_t offset);
lk_tensor *lk_alias(const lk_tensor *tensor);
/* A view with stride 0 along the axes that it stretches or adds. */
lk_tensor *lk_broadcast_view(const lk_tensor *tensor, lk_shape shape);
lk_status lk_broadcast_strides(const lk_tensor *tensor, lk_shape shape, int64_t *strides);
/* Row-major with the same elements in a new shape: a view if possible, otherwise a copy. */
lk_tensor *lk_packed_as(lk_tensor *tensor, lk_shape shape);
/* Rows may be padded to a multiple of this many elements, for a GPU's tensor cores. */
enum { LK_ROW_PADDING = 64 };
/* The distance between rows, if the tensor is row-major but for such padding; otherwise 0. */
int64_t lk_row_pitch(const lk_tensor *tensor);
/* A view, unchecked, that is row-major but for rows `pitch` elements apart. */
lk_tensor *lk_pitched(const lk_tensor *tensor, lk_shape shape, int64_t pitch);
/* The tensor itself if it is row-major and of `dtype`, otherwise such a copy. */
lk_tensor *lk_packed(lk_tensor *tensor, lk_dtype dtype);
static inline lk_tensor *lk_packed_or_none(lk_tensor *tensor, lk_dtype dtype) {
    return tensor == LK_NONE ? tensor : lk_packed(tensor, dtype);
}

/* The axes from the slowest in memory to the fastest. */
void lk_axis_order(const lk_tensor *tensor, int order[LK_MAX_AXES]);
/* The axis as an index from 0, or -1 with an error that names `call`. */
int lk_resolve_axis(const char *call, const lk_tensor *tensor, int64_t axis);
lk_status lk_broadcast_shapes(const char *call, lk_shape a, lk_shape b, lk_shape *result);
/* Fails for NULL and LK_NONE, and if backward has released the values. */
lk_status lk_check_handle(const lk_tensor *tensor);
/* Likewise, before any use of the values. Makes deferred ones, and fails if backward needs ones
 * that have been overwritten. */
lk_status lk_check_values(const lk_tensor *tensor);
/* Fails if several elements share a place through a stride of 0. */
lk_status lk_check_writable(const char *call, const lk_tensor *tensor);
lk_view lk_view_of(const lk_tensor *tensor);

#endif
