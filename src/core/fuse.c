/* Merges recorded kernels. On a GPU, cross-entropy and its gradient become one pass over the
 * logits, which are a language model's largest tensor. The small kernels between the two are sorted
 * round that pass: those that the gradient needs go before it, and the others after. */
#include "src/core/command.h"

#include <string.h>

/* Places of arguments; see kernels/calls/tensor.h. */
enum { FORWARD_LOSS = 0, FORWARD_MOMENTS = 1, GRAD_LOSS = 1, GRAD_MOMENTS = 2 };
/* More than this between the two is no loss's arithmetic. */
enum { MOST_BETWEEN = 256 };

/* Marks which of commands[0] to commands[last] the last needs, at any remove. False if one of them
 * needs the first, so that the two cannot meet. */
static bool find_needed(command *const *commands, int last, bool *needed) {
    needed[last] = true;
    for (int i = last - 1; i > 0; i--) {
        needed[i] = false;
        for (int later = i + 1; later <= last && !needed[i]; later++)
            needed[i] = needed[later] && lk_must_keep_order(commands[i], commands[later]);
        if (needed[i] && lk_must_keep_order(commands[0], commands[i]))
            return false;
    }
    return true;
}

/* The distance from a cross-entropy to its gradient, or 0 if more than kernels lie between. */
static int distance_to_grad(command *const *commands, size_t count) {
    for (int i = 1; i <= MOST_BETWEEN && (size_t)i < count && commands[i]->kind == KERNEL; i++)
        if (lk_is_kernel(commands[i], "cross_entropy_grad") &&
            commands[i]->storage[GRAD_MOMENTS] == commands[0]->storage[FORWARD_MOMENTS])
            return i;
    return 0;
}

/* The gradient's kernel takes over the loss, and the first of `count` commands goes. */
static bool merge_cross_entropy(command **commands, size_t count) {
    int last = distance_to_grad(commands, count), placed = 0;
    bool needed[MOST_BETWEEN + 1];
    if (last == 0 || !find_needed(commands, last, needed))
        return false;
    command *forward = commands[0], *grad = commands[last], *sorted[MOST_BETWEEN];
    ((lk_view *)grad->call.arg)[GRAD_LOSS] = forward->call.arg[FORWARD_LOSS];
    grad->offset[GRAD_LOSS] = forward->offset[FORWARD_LOSS];
    grad->storage[GRAD_LOSS] = forward->storage[FORWARD_LOSS];
    forward->storage[FORWARD_LOSS] = NULL;
    lk_command_free(forward);
    for (int early = 1; early >= 0; early--)
        for (int i = 1; i <= last; i++)
            if (needed[i] == early)
                sorted[placed++] = commands[i];
    memcpy(commands, sorted, (size_t)last * sizeof(command *));
    memmove(commands + last, commands + last + 1, (count - (size_t)last - 1) * sizeof(command *));
    return true;
}

void lk_program_fuse(lk_program *program, int64_t first) {
    for (size_t i = (size_t)first; i < program->count;) {
        command **rest = program->commands + i;
        if (lk_is_kernel(*rest, "cross_entropy") && !(*rest)->device->backend->host_memory &&
            merge_cross_entropy(rest, program->count - i))
            program->count--;
        else
            i++;
    }
}
