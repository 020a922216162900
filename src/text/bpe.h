/* Byte-level byte-pair encoding: a vocabulary, and the merges that turn one word into tokens. */
#ifndef LK_TEXT_BPE_H
#define LK_TEXT_BPE_H

#include "src/core/error.h"

typedef struct {
    int32_t *token;
    size_t count, capacity;
} lk_token_list;

typedef struct {
    int32_t left, right, merged;
    int32_t rank; /* from 1; the lowest is merged first. 0 marks a free slot */
} lk_merge;

typedef struct {
    size_t start, length; /* within `bytes`; the length is 0 for a number that is no token */
} lk_spelling;

typedef struct {
    int32_t size, end_of_text, of_byte[256];
    lk_spelling *spelling; /* by token */
    char *bytes;
    size_t bytes_used, bytes_capacity;
    lk_merge *merge; /* a hash table */
    size_t merge_slots;

    /* Scratch space for a word. */
    struct lk_symbol *symbol;
    uint64_t *heap;
    size_t symbol_capacity, heap_capacity, heap_count;
} lk_bpe;

#define LK_END_OF_TEXT "<|endoftext|>"

/* Fills a zeroed `bpe` from a Hugging Face folder. Free it even if this fails. */
lk_status lk_bpe_read(lk_bpe *bpe, const char *folder);
void lk_bpe_free(lk_bpe *bpe);

/* Makes room for `count` merges, which lk_bpe_merge_slot then places. */
lk_status lk_bpe_reserve_merges(lk_bpe *bpe, size_t count);
/* The pair's entry, or the free slot where it belongs. */
lk_merge *lk_bpe_merge_slot(const lk_bpe *bpe, int32_t left, int32_t right);

/* Appends the tokens of one word, which is not empty. */
lk_status lk_bpe_encode(lk_bpe *bpe, const char *word, size_t length, lk_token_list *list);

#endif
