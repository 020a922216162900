#include "src/optim/exact_sum.h"

#include "src/core/launch.h"
#include "src/parallel/parallel.h"

#include <stdlib.h>

enum { MOST_PIECES = 128 }; /* two for each bit of a count */

/* The sum of `size` micro-batches from `first` on. */
typedef struct {
    int64_t first, size;
    lk_tensor *values;
} piece;

typedef struct {
    piece piece[MOST_PIECES];
    int count;
} piece_stack;

struct lk_exact_sum {
    lk_transport *transport;
    int rank, ranks;
    lk_tensor *gradients;
    const size_t *slices;
    lk_tensor *buffer[MOST_PIECES]; /* for the stack's places; made when first needed */
    int64_t total, next;
    piece_stack own;
    lk_message *messages;
    size_t message_count, message_capacity;
};

lk_exact_sum *lk_exact_sum_new(lk_comm *comm, lk_transport *transport, lk_tensor *gradients,
                               const size_t *slices) {
    lk_exact_sum *sum = lk_allocate(1, sizeof *sum);
    if (sum)
        *sum = (lk_exact_sum){transport, lk_comm_rank(comm), lk_comm_size(comm), gradients,
                              slices,    .total = 0};
    return sum;
}

void lk_exact_sum_free(lk_exact_sum *sum) {
    if (!sum)
        return;
    for (int i = 0; i < MOST_PIECES; i++)
        lk_release(sum->buffer[i]);
    free(sum->messages);
    free(sum);
}

static int64_t first_of_rank(const lk_exact_sum *sum, int rank) {
    return lk_divide_up(sum->total * rank, sum->ranks);
}

void lk_exact_sum_begin(lk_exact_sum *sum, int64_t total, int64_t *first, int64_t *count) {
    sum->total = total;
    sum->own.count = 0;
    *first = sum->next = first_of_rank(sum, sum->rank);
    *count = first_of_rank(sum, sum->rank + 1) - *first;
}

static bool completes_top(const piece_stack *stack, piece next) {
    const piece *top = stack->count > 0 ? &stack->piece[stack->count - 1] : NULL;
    return top && top->size == next.size && top->first % (2 * top->size) == 0;
}

static lk_status add(lk_tensor *left, lk_tensor *right) {
    return lk_map((lk_map_params){.formula = LK_FORMULA_add, .compute = LK_F32}, left, left, right,
                  LK_NONE);
}

static lk_status push(piece_stack *stack, piece next) {
    while (completes_top(stack, next)) {
        piece left = stack->piece[--stack->count];
        LK_TRY(add(left.values, next.values));
        next = (piece){left.first, 2 * left.size, left.values};
    }
    stack->piece[stack->count++] = next;
    return LK_OK;
}

lk_status lk_exact_sum_take(lk_exact_sum *sum) {
    piece leaf = {sum->next++, 1, sum->gradients};
    if (!completes_top(&sum->own, leaf)) {
        lk_tensor **buffer = &sum->buffer[sum->own.count];
        if (!*buffer) {
            *buffer = lk_retain(lk_new_like(sum->gradients, LK_F32));
            lk_free(*buffer);
        }
        LK_TRY(lk_copy(*buffer, sum->gradients));
        leaf.values = *buffer;
    }
    LK_TRY(push(&sum->own, leaf));
    return lk_fill(sum->gradients, 0);
}

/* The size of the largest subtree that starts at `first` and ends by `end`. */
static int64_t piece_size(int64_t first, int64_t end) {
    int64_t size = 1;
    while (first % (2 * size) == 0 && first + 2 * size <= end)
        size *= 2;
    return size;
}

static lk_tensor *slice_of(const lk_exact_sum *sum, lk_tensor *whole, int rank) {
    int64_t begin = (int64_t)(sum->slices[rank] / sizeof(float));
    int64_t end = (int64_t)(sum->slices[rank + 1] / sizeof(float));
    return lk_strided(whole, LK_SHAPE(end - begin), NULL, begin);
}

static lk_status add_message(lk_exact_sum *sum, lk_tensor *values, int peer, bool send) {
    LK_TRY(lk_check_values(values));
    LK_TRY(lk_reserve(&sum->messages, &sum->message_capacity, sum->message_count + 1,
                      sizeof(lk_message)));
    if (lk_count(values) > 0)
        sum->messages[sum->message_count++] = (lk_message){lk_span_of(values), peer, send};
    return LK_OK;
}

/* Goes through all ranks' pieces of this rank's slice, in order. Without `tree` it lists the
 * messages that bring them; with one it adds them up. Those of others lie in rows of `inbox`. */
static lk_status visit_pieces(lk_exact_sum *sum, lk_tensor *inbox, piece_stack *tree) {
    int64_t received = 0, length = lk_size(inbox, 1);
    for (int rank = 0; rank < sum->ranks; rank++) {
        int64_t end = first_of_rank(sum, rank + 1);
        piece next = {.first = first_of_rank(sum, rank)};
        for (int i = 0; next.first < end; next.first += next.size, i++) {
            next.size = piece_size(next.first, end);
            next.values = rank == sum->rank
                              ? slice_of(sum, sum->own.piece[i].values, rank)
                              : lk_strided(inbox, LK_SHAPE(length), NULL, length * received++);
            if (tree)
                LK_TRY(push(tree, next));
            else if (rank != sum->rank)
                LK_TRY(add_message(sum, next.values, rank, false));
        }
    }
    return LK_OK;
}

static int64_t pieces_of_others(const lk_exact_sum *sum) {
    int64_t count = -sum->own.count;
    for (int rank = 0; rank < sum->ranks; rank++)
        for (int64_t first = first_of_rank(sum, rank), end = first_of_rank(sum, rank + 1);
             first < end; first += piece_size(first, end))
            count++;
    return count;
}

static lk_status finish(lk_exact_sum *sum) {
    if (sum->next != first_of_rank(sum, sum->rank + 1))
        return lk_fail(LK_FAILED, "the exact sum lacks some of this rank's micro-batches");
    lk_tensor *result = slice_of(sum, sum->gradients, sum->rank);
    lk_tensor *inbox =
        lk_new(sum->gradients->device, LK_SHAPE(pieces_of_others(sum), lk_count(result)), LK_F32);
    LK_TRY(lk_check_values(inbox));
    if (sum->ranks > 1) {
        sum->message_count = 0;
        LK_TRY(visit_pieces(sum, inbox, NULL));
        for (int rank = 0; rank < sum->ranks; rank++)
            for (int i = 0; rank != sum->rank && i < sum->own.count; i++)
                LK_TRY(add_message(sum, slice_of(sum, sum->own.piece[i].values, rank), rank, true));
        lk_retain(inbox); /* for good if the exchange fails: MPI may still write to it */
        LK_TRY(lk_transport_exchange(sum->transport, "the exact gradient exchange", sum->messages,
                                     (int)sum->message_count));
        LK_TRY(lk_transport_join(sum->transport));
        lk_release(inbox);
    }
    piece_stack tree;
    tree.count = 0;
    LK_TRY(visit_pieces(sum, inbox, &tree));
    for (int i = tree.count - 1; i > 0; i--)
        LK_TRY(add(tree.piece[i - 1].values, tree.piece[i].values));
    LK_TRY(tree.count > 0 ? lk_copy(result, tree.piece[0].values) : LK_OK);
    if (sum->ranks == 1)
        return LK_OK;
    LK_TRY(lk_transport_gather_all(sum->transport, "the exact gradient gather",
                                   lk_span_of(sum->gradients), sum->slices));
    return lk_transport_join(sum->transport);
}

lk_status lk_exact_sum_finish(lk_exact_sum *sum) {
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = finish(sum);
    lk_scope_close(&scope, NULL);
    return status;
}
