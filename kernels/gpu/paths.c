/* Chooses a kernel's path, remembers the proofs, and keeps count. */
#include "kernels/gpu/module.h"
#include "kernels/gpu/trial.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct proof {
    struct proof *next;
    const lk_gpu_op *op;
    const lk_gpu_path *path;
    lk_gpu_trial trial;
    char objection[LK_GPU_OBJECTION_BYTES];
} proof;

typedef struct {
    proof *proofs;
    int proving; /* a proof's own calls are not counted */
    struct {
        const lk_gpu_op *op;
        const lk_gpu_path *path;
    } told[LK_MOST_PATH_COUNTS];
} ledger;

static void close_ledger(void *attachment) {
    ledger *book = attachment;
    for (proof *p; (p = book->proofs); free(p))
        book->proofs = p->next;
}

lk_paths *lk_gpu_paths(void *state) {
    return &((lk_gpu *)state)->paths;
}

static bool is_listed(const char *list, const char *name, size_t length) {
    for (; list && *list; list += *list == ',') {
        if (strcspn(list, ",") == length && strncmp(list, name, length) == 0)
            return true;
        list += strcspn(list, ",");
    }
    return false;
}

/* Every path of any build but an op's last, so that one setting serves them all. */
static const char skippable[] = "cuBLASLt fused,cuBLASLt padded,cuBLASLt,CLBlast,cuDNN,products";

static lk_fault check_skipped(const char *list) {
    for (; list && *list; list += *list == ',') {
        size_t length = strcspn(list, ",");
        if (length > 0 && !is_listed(skippable, list, length))
            return lk_faultf("LOCKSTEP_SKIP_PATHS has '%.*s', which is none of %s", (int)length,
                             list, skippable);
        list += length;
    }
    return NULL;
}

static lk_fault find_proof(ledger *book, const lk_gpu_op *op, const lk_gpu_path *path,
                           const lk_gpu_path *portable, const lk_call *call, const proof **found) {
    lk_gpu_trial trial;
    memset(&trial, 0, sizeof trial);
    op->shrink(call, &trial);
    for (lk_view *view = trial.arg; view < trial.arg + LK_MAX_KERNEL_ARGS; view++)
        view->buffer = view->buffer ? book : NULL;
    for (*found = book->proofs; *found; *found = (*found)->next)
        if ((*found)->op == op && (*found)->path == path &&
            // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the same bytes, the same case
            !memcmp(&(*found)->trial, &trial, sizeof trial))
            return NULL;
    proof *made = malloc(sizeof *made);
    if (!made)
        return "out of host memory";
    *made = (proof){.op = op, .path = path};
    memcpy(&made->trial, &trial, sizeof trial);
    book->proving++;
    lk_fault fault = lk_gpu_try_path(call->state, op, &trial, path, portable, made->objection);
    book->proving--;
    if (fault) {
        free(made);
        return fault;
    }
    made->next = book->proofs;
    *found = book->proofs = made;
    return NULL;
}

static void tell_once(ledger *book, lk_paths *paths, const lk_gpu_op *op, const lk_gpu_path *path,
                      const char *prefix, const char *objection) {
    for (int i = 0; !book->proving && i < LK_MOST_PATH_COUNTS; i++) {
        if (book->told[i].op == op && book->told[i].path == path)
            return;
        if (book->told[i].op)
            continue;
        book->told[i].op = op, book->told[i].path = path;
        size_t used = strlen(paths->notice);
        snprintf(paths->notice + used, sizeof paths->notice - used,
                 "for %s, %s %s%s; a slower path takes over\n", op->name, path->name, prefix,
                 objection);
        return;
    }
}

static void count(lk_paths *paths, const lk_gpu_op *op, const lk_gpu_path *path, bool fallback) {
    for (lk_path_count *c = paths->counts; c < paths->counts + LK_MOST_PATH_COUNTS; c++) {
        if (!c->op)
            *c = (lk_path_count){op->name, path->name, fallback, 0};
        if (c->op == op->name && c->path == path->name && c->fallback == fallback) {
            c->calls++;
            paths->latest = c;
            return;
        }
    }
}

lk_fault lk_gpu_run_best(const lk_gpu_op *op, const lk_call *call) {
    lk_gpu *gpu = call->state;
    ledger *book = lk_gpu_attachment(gpu, sizeof *book, close_ledger);
    if (!book)
        return "out of host memory";
    const char *skipped = getenv("LOCKSTEP_SKIP_PATHS");
    LK_GPU_TRY(check_skipped(skipped));
    int last = LK_GPU_MOST_PATHS - 1;
    while (!op->path[last])
        last--;
    bool fallback = false;
    for (int i = 0; i <= last; i++) {
        const lk_gpu_path *path = op->path[i];
        if (i < last) {
            if (!path || (path->suits && !path->suits(call)) ||
                is_listed(skipped, path->name, strlen(path->name)))
                continue;
            const proof *proved;
            LK_GPU_TRY(find_proof(book, op, path, op->path[last], call, &proved));
            if (*proved->objection) {
                tell_once(book, &gpu->paths, op, path, "", proved->objection);
                fallback = true;
                continue;
            }
        }
        lk_fault refusal = NULL;
        LK_GPU_TRY(path->run(call, &refusal));
        if (!refusal && !book->proving)
            count(&gpu->paths, op, path, fallback);
        if (!refusal)
            return NULL;
        tell_once(book, &gpu->paths, op, path, "refused: ", refusal);
        fallback = true;
    }
    return lk_faultf("no path computes %s", op->name);
}
