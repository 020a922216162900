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
    lk_team team;
    lk_tensor *gradients;
    lk_tensor *buffer[MOST_PIECES]; /* for the stack's places; made when first needed */
    int64_t total, next;
    piece_stack own;
    int64_t offset; /* these two: what is being finished */
    const size_t *bounds;
    lk_parcel *messages;
    size_t message_count, message_capacity;
};

lk_exact_sum *lk_exact_sum_new(lk_team team, lk_tensor *gradients) {
    lk_exact_sum *sum = lk_allocate(1, sizeof *sum);
    if (sum)
        *sum = (lk_exact_sum){team, gradients, .total = 0};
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

static int64_t first_of_member(const lk_exact_sum *sum, int member) {
    return lk_divide_up(sum->total * member, sum->team.size);
}

void lk_exact_sum_begin(lk_exact_sum *sum, int64_t total, int64_t *first, int64_t *count) {
    sum->total = total;
    sum->own.count = 0;
    *first = sum->next = first_of_member(sum, sum->team.index);
    *count = first_of_member(sum, sum->team.index + 1) - *first;
}

int64_t lk_exact_sum_left(const lk_exact_sum *sum) {
    return first_of_member(sum, sum->team.index + 1) - sum->next;
}

void lk_exact_sum_of_members(lk_exact_sum *sum) {
    sum->total = sum->team.size;
    sum->next = sum->team.index + 1;
    sum->own.piece[0] = (piece){sum->team.index, 1, sum->gradients};
    sum->own.count = 1;
}

static bool completes_top(const piece_stack *stack, piece next) {
    const piece *top = stack->count > 0 ? &stack->piece[stack->count - 1] : NULL;
    return top && top->size == next.size && top->first % (2 * top->size) == 0;
}

static lk_status add(lk_tensor *left, lk_tensor *right) {
    return lk_map((lk_map_params){.formula = LK_FORMULA_add, .compute = lk_dtype_of(left)}, left,
                  left, right, LK_NONE);
}

/* Without values, it only keeps count. */
static lk_status push(piece_stack *stack, piece next) {
    for (bool adds = next.values; completes_top(stack, next);) {
        piece left = stack->piece[--stack->count];
        LK_TRY(adds ? add(left.values, next.values) : LK_OK);
        next = (piece){left.first, 2 * left.size, left.values};
    }
    stack->piece[stack->count++] = next;
    return LK_OK;
}

static lk_tensor *buffer_at(lk_exact_sum *sum, int place) {
    if (!sum->buffer[place]) {
        const lk_tensor *like = sum->gradients;
        sum->buffer[place] =
            lk_retain(lk_new_lasting_zeros(like->device, like->shape, like->dtype));
        lk_free(sum->buffer[place]);
    }
    return sum->buffer[place];
}

static lk_status add_stretch(lk_exact_sum *sum, int64_t ahead, int64_t offset, lk_tensor *values) {
    piece_stack stack = sum->own;
    for (int64_t i = 0; i < ahead; i++)
        push(&stack, (piece){sum->next + i, 1, NULL});
    for (int place = 0; place < stack.count; place++)
        stack.piece[place].values = lk_strided(buffer_at(sum, place), values->shape, NULL, offset);
    piece leaf = {sum->next + ahead, 1, values};
    if (completes_top(&stack, leaf))
        return push(&stack, leaf);
    return lk_copy(lk_strided(buffer_at(sum, stack.count), values->shape, NULL, offset), values);
}

lk_status lk_exact_sum_add(lk_exact_sum *sum, int64_t ahead, int64_t offset, lk_tensor *values) {
    LK_TRY(lk_check_values(values));
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = add_stretch(sum, ahead, offset, values);
    lk_scope_close(&scope, NULL);
    return status;
}

lk_status lk_exact_sum_advance(lk_exact_sum *sum, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        push(&sum->own, (piece){sum->next++, 1, NULL});
    for (int place = 0; place < sum->own.count; place++)
        if (!(sum->own.piece[place].values = buffer_at(sum, place)))
            return lk_error_status();
    return LK_OK;
}

lk_status lk_exact_sum_take(lk_exact_sum *sum) {
    LK_TRY(lk_exact_sum_add(sum, 0, 0, sum->gradients));
    LK_TRY(lk_exact_sum_advance(sum, 1));
    return lk_fill(sum->gradients, 0);
}

/* The size of the largest subtree that starts at `first` and ends by `end`. */
static int64_t piece_size(int64_t first, int64_t end) {
    int64_t size = 1;
    while (first % (2 * size) == 0 && first + 2 * size <= end)
        size *= 2;
    return size;
}

static lk_tensor *slice_of(const lk_exact_sum *sum, lk_tensor *whole, int member) {
    int64_t begin = (int64_t)(sum->bounds[member] / lk_element_size(sum->gradients->dtype));
    int64_t end = (int64_t)(sum->bounds[member + 1] / lk_element_size(sum->gradients->dtype));
    return lk_strided(whole, LK_SHAPE(end - begin), NULL, sum->offset + begin);
}

static lk_status add_message(lk_exact_sum *sum, lk_tensor *values, int peer, bool send) {
    LK_TRY(lk_check_values(values));
    LK_TRY(lk_reserve(&sum->messages, &sum->message_capacity, sum->message_count + 1,
                      sizeof(lk_parcel)));
    if (lk_count(values) > 0)
        sum->messages[sum->message_count++] =
            (lk_parcel){lk_span_of(values), lk_team_rank(&sum->team, peer), send};
    return LK_OK;
}

/* Goes through all members' pieces of this rank's slice, in order. Without `tree` it lists the
 * messages that bring them; with one it adds them up. Those of others lie in rows of `inbox`. */
static lk_status visit_pieces(lk_exact_sum *sum, lk_tensor *inbox, piece_stack *tree) {
    int64_t received = 0, length = lk_size(inbox, 1);
    for (int member = 0; member < sum->team.size; member++) {
        int64_t end = first_of_member(sum, member + 1);
        piece next = {.first = first_of_member(sum, member)};
        for (int i = 0; next.first < end; next.first += next.size, i++) {
            next.size = piece_size(next.first, end);
            next.values = member == sum->team.index
                              ? slice_of(sum, sum->own.piece[i].values, member)
                              : lk_strided(inbox, LK_SHAPE(length), NULL, length * received++);
            if (tree)
                LK_TRY(push(tree, next));
            else if (member != sum->team.index)
                LK_TRY(add_message(sum, next.values, member, false));
        }
    }
    return LK_OK;
}

static int64_t pieces_of_others(const lk_exact_sum *sum) {
    int64_t count = -sum->own.count;
    for (int member = 0; member < sum->team.size; member++)
        for (int64_t first = first_of_member(sum, member), end = first_of_member(sum, member + 1);
             first < end; first += piece_size(first, end))
            count++;
    return count;
}

static lk_status finish(lk_exact_sum *sum) {
    if (lk_exact_sum_left(sum) != 0)
        return lk_fail(LK_FAILED, "the exact sum lacks some of this rank's micro-batches");
    lk_tensor *result = slice_of(sum, sum->gradients, sum->team.index);
    lk_tensor *inbox =
        lk_new(sum->gradients->device, LK_SHAPE(pieces_of_others(sum), lk_count(result)),
               sum->gradients->dtype);
    LK_TRY(lk_check_values(inbox));
    if (sum->team.size > 1) {
        sum->message_count = 0;
        LK_TRY(visit_pieces(sum, inbox, NULL));
        for (int member = 0; member < sum->team.size; member++)
            for (int i = 0; member != sum->team.index && i < sum->own.count; i++)
                LK_TRY(add_message(sum, slice_of(sum, sum->own.piece[i].values, member), member,
                                   true));
        lk_retain(inbox); /* for good if the exchange fails: MPI may still write to it */
        LK_TRY(lk_transport_exchange(sum->team.transport, "the exact gradient exchange",
                                     sum->messages, (int)sum->message_count));
        LK_TRY(lk_transport_join(sum->team.transport));
        lk_release(inbox);
    }
    piece_stack tree;
    tree.count = 0;
    LK_TRY(visit_pieces(sum, inbox, &tree));
    for (int i = tree.count - 1; i > 0; i--)
        LK_TRY(add(tree.piece[i - 1].values, tree.piece[i].values));
    return tree.count > 0 ? lk_copy(result, tree.piece[0].values) : LK_OK;
}

lk_status lk_exact_sum_finish(lk_exact_sum *sum, int64_t offset, const size_t *bounds) {
    sum->offset = offset;
    sum->bounds = bounds;
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = finish(sum);
    lk_scope_close(&scope, NULL);
    return status;
}
