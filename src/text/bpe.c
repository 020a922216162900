/* Merging. A word's symbols form a linked list and its mergeable pairs a heap, so each merge costs
 * a few heap operations and no pass over the word. */
#include "src/text/bpe.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { NONE = -1 };

typedef struct lk_symbol {
    int32_t token; /* NONE once merged into the symbol before it */
    int32_t previous, next;
} symbol;

lk_status lk_append_tokens(lk_token_list *list, const int32_t *tokens, size_t count) {
    LK_TRY(lk_reserve(&list->token, &list->capacity, list->count + count + 1, sizeof *tokens));
    memcpy(list->token + list->count, tokens, count * sizeof *tokens);
    list->count += count;
    return LK_OK;
}

void lk_bpe_free(lk_bpe *bpe) {
    free(bpe->spelling);
    free(bpe->bytes);
    free(bpe->merge);
    free(bpe->whole);
    free(bpe->symbol);
    free(bpe->heap);
}

lk_status lk_bpe_reserve_merges(lk_bpe *bpe, size_t count) {
    for (bpe->merge_slots = 2; bpe->merge_slots < 2 * count;)
        bpe->merge_slots *= 2;
    bpe->merge = lk_allocate(bpe->merge_slots, sizeof *bpe->merge);
    return bpe->merge ? LK_OK : lk_error_status();
}

lk_merge *lk_bpe_merge_slot(const lk_bpe *bpe, int32_t left, int32_t right) {
    size_t slot = ((uint64_t)left << 32 | (uint64_t)right) * 0x9e3779b97f4a7c15u >> 32;
    for (;; slot++) {
        lk_merge *merge = &bpe->merge[slot & (bpe->merge_slots - 1)];
        if (merge->rank == 0 || (merge->left == left && merge->right == right))
            return merge;
    }
}

int32_t *lk_bpe_whole_slot(const lk_bpe *bpe, const char *word, size_t length) {
    for (size_t slot = XXH3_64bits(word, length);; slot++) {
        int32_t *token = &bpe->whole[slot & (bpe->whole_slots - 1)];
        if (*token == LK_NO_TOKEN ||
            (bpe->spelling[*token].length == length &&
             memcmp(bpe->bytes + bpe->spelling[*token].start, word, length) == 0))
            return token;
    }
}

/* The merge of the symbol at `place` with the next one, or NULL. */
static const lk_merge *merge_at(const lk_bpe *bpe, int32_t place) {
    const symbol *left = place == NONE ? NULL : &bpe->symbol[place];
    if (!left || left->token == NONE || left->next == NONE)
        return NULL;
    const lk_merge *merge = lk_bpe_merge_slot(bpe, left->token, bpe->symbol[left->next].token);
    return merge->rank ? merge : NULL;
}

/* Heap entries order by rank and then by place. */
static void offer_pair(lk_bpe *bpe, int32_t place) {
    const lk_merge *merge = merge_at(bpe, place);
    if (!merge)
        return;
    uint64_t entry = (uint64_t)merge->rank << 32 | (uint32_t)place;
    size_t i = bpe->heap_count++;
    for (; i > 0 && bpe->heap[(i - 1) / 2] > entry; i = (i - 1) / 2)
        bpe->heap[i] = bpe->heap[(i - 1) / 2];
    bpe->heap[i] = entry;
}

static uint64_t take_best_pair(lk_bpe *bpe) {
    uint64_t *heap = bpe->heap, best = heap[0], last = heap[--bpe->heap_count];
    size_t i = 0;
    for (size_t child = 1; child < bpe->heap_count; i = child, child = 2 * child + 1) {
        child += child + 1 < bpe->heap_count && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[i] = heap[child];
    }
    heap[i] = last;
    return best;
}

static void apply_merges(lk_bpe *bpe) {
    while (bpe->heap_count > 0) {
        uint64_t entry = take_best_pair(bpe);
        int32_t place = (int32_t)(entry & UINT32_MAX);
        const lk_merge *merge = merge_at(bpe, place);
        if (!merge || merge->rank != (int32_t)(entry >> 32))
            continue; /* one of the two has changed since it was offered */
        symbol *left = &bpe->symbol[place], *right = &bpe->symbol[left->next];
        left->token = merge->merged;
        right->token = NONE;
        left->next = right->next;
        if (left->next != NONE)
            bpe->symbol[left->next].previous = place;
        offer_pair(bpe, left->previous);
        offer_pair(bpe, place);
    }
}

/* Returns how many symbols the bytes make. */
static int32_t link_symbols(lk_bpe *bpe, const uint8_t *word, size_t length) {
    int32_t count = 0;
    for (size_t i = 0; i < length; i++) {
        int32_t token = bpe->of_byte[word[i]];
        if (token == LK_NO_TOKEN &&
            !(bpe->fuses_unknowns && i > 0 && bpe->of_byte[word[i - 1]] == LK_NO_TOKEN))
            token = bpe->unknown;
        if (token == LK_NO_TOKEN)
            continue;
        bpe->symbol[count] = (symbol){token, count - 1, count + 1};
        count++;
    }
    if (count > 0)
        bpe->symbol[count - 1].next = NONE;
    return count;
}

lk_status lk_bpe_encode(lk_bpe *bpe, const char *word, size_t length, lk_token_list *list) {
    const int32_t *whole = bpe->whole ? lk_bpe_whole_slot(bpe, word, length) : NULL;
    if (whole && *whole != LK_NO_TOKEN)
        return lk_append_tokens(list, whole, 1);
    LK_TRY(lk_reserve(&bpe->symbol, &bpe->symbol_capacity, length, sizeof *bpe->symbol));
    LK_TRY(lk_reserve(&bpe->heap, &bpe->heap_capacity, 2 * length, sizeof *bpe->heap));
    LK_TRY(lk_reserve(&list->token, &list->capacity, list->count + length, sizeof *list->token));
    int32_t count = link_symbols(bpe, (const uint8_t *)word, length);
    for (int32_t i = 0; i + 1 < count; i++)
        offer_pair(bpe, i);
    apply_merges(bpe);
    for (int32_t i = count ? 0 : NONE; i != NONE; i = bpe->symbol[i].next)
        list->token[list->count++] = bpe->symbol[i].token;
    return LK_OK;
}
