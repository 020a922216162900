/* Byte-level byte-pair encoding: a vocabulary, and the merges that turn one word into tokens. */
#ifndef LK_TEXT_BPE_H
#define LK_TEXT_BPE_H

#include "src/core/error.h"

#include <jansson.h>

enum { LK_NO_TOKEN = -1, LK_MAX_TOKENS = 1 << 22 };

typedef struct {
    int32_t *token;
    size_t count, capacity;
} lk_token_list;

lk_status lk_append_tokens(lk_token_list *list, const int32_t *tokens, size_t count);

typedef struct {
    int32_t left, right, merged;
    int32_t rank; /* from 1; the lowest is merged first. 0 marks a free slot */
} lk_merge;

typedef struct {
    size_t start, length; /* within `bytes`; the length is 0 for a number that is no token */
} lk_spelling;

typedef struct {
    int32_t size, of_byte[256];
    int32_t unknown;       /* for a byte that has no token. LK_NO_TOKEN drops such bytes */
    bool fuses_unknowns;   /* several in a row give one */
    lk_spelling *spelling; /* by token */
    char *bytes;
    size_t bytes_used, bytes_capacity;
    lk_merge *merge; /* a hash table */
    size_t merge_slots;
    int32_t *whole; /* a hash table of tokens, if a word that is one skips the merges */
    size_t whole_slots;

    /* Scratch space for a word. */
    struct lk_symbol *symbol;
    uint64_t *heap;
    size_t symbol_capacity, heap_capacity, heap_count;
} lk_bpe;

/* Fills a zeroed `bpe` from what a tokenizer.json at `path` holds; free it even if this fails. If
 * `merges_path` is given, the merges are read from there, and added to `definition`. */
lk_status lk_bpe_read(lk_bpe *bpe, json_t *definition, const char *path, const char *merges_path);
void lk_bpe_free(lk_bpe *bpe);

/* Makes room for `count` merges, which lk_bpe_merge_slot then places. */
lk_status lk_bpe_reserve_merges(lk_bpe *bpe, size_t count);
/* The pair's entry, or the free slot where it belongs. */
lk_merge *lk_bpe_merge_slot(const lk_bpe *bpe, int32_t left, int32_t right);
/* Likewise for a word, in `whole`. A free slot holds LK_NO_TOKEN. */
int32_t *lk_bpe_whole_slot(const lk_bpe *bpe, const char *word, size_t length);

/* Appends the tokens of one word, which is not empty. */
lk_status lk_bpe_encode(lk_bpe *bpe, const char *word, size_t length, lk_token_list *list);

#endif
