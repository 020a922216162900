/* Calls of lk_attend, for the tests that compare it with its definition and with PyTorch. */
#ifndef LK_TESTS_ATTENTION_CASES_H
#define LK_TESTS_ATTENTION_CASES_H

#include "lockstep/lockstep.h"

/* Masks are [queries, keys], [batch, 1, 1, keys] or whole. Only the whole one is learnt. */
typedef enum { NO_MASK, SHARED_MASK, KEY_MASK, LEARNT_MASK, MASK_KINDS } mask_kind;
/* How q, k and v lie in memory. PACKED goes through lk_attention, and so takes only its options. */
typedef enum { CONTIGUOUS, HEADS_FIRST, MISALIGNED, PACKED } layout_kind;

typedef struct {
    int64_t batch, queries, keys, heads, key_heads, size, value_size;
    bool causal, lengths, documents, offset;
    mask_kind mask;
    layout_kind layout;
    double dropout, scale;
    lk_dtype dtype;
    bool tf32;
} attention_case;

/* Forward draws its dropout as if the batch began at this row, in this step. */
enum { CASE_STEP = 3, CASE_FIRST_ROW = 5 };

typedef struct {
    attention_case c;
    lk_tensor *q, *k, *v, *dout;
    lk_attention_options options;
    lk_tensor *out, *dq, *dk, *dv, *dmask; /* the last is LK_NONE unless the mask is learnt */
} attention_call;

/* Chosen cases for the first numbers, and then seeded random ones. */
enum { CHOSEN_CASES = 16 };
attention_case attention_case_number(int number);
/* Whether the current device is to be tested on it. */
bool is_tested_case(attention_case c);
double case_tolerance(attention_case c);

/* Random inputs on the current device. */
attention_call new_attention_call(attention_case c);
/* Runs forward and backward, and fills in the results. */
lk_status run_attention_call(attention_call *call);

/* For a loop over the tiers that the current device has for a call, best first:
 *     for (tier_walk walk = {""}; next_tier(&walk);) ...make the call...
 * It ends the program if one falls back. */
typedef struct {
    char skipped[64];
    bool started;
} tier_walk;
bool next_tier(tier_walk *walk);
/* The best tier that has served a call since the last next_tier; "cpu" on the CPU. */
const char *tier_taken(void);

#endif
