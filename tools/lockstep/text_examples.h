/* What JSON records mean: a chat, a prompt with its answer, or a text. */
#ifndef LK_TOOLS_TEXT_EXAMPLES_H
#define LK_TOOLS_TEXT_EXAMPLES_H

#include "tools/lockstep/text_input.h"

typedef struct {
    const char *text_keys, *prompt_keys; /* between commas; NULL to find them out */
    bool pairs_are_chats;
    bool report; /* prints what was found */
    lk_status (*visit)(void *context, const lk_message *messages, size_t count, bool is_chat);
    void *context;
} example_options;

lk_status text_examples_read(text_input *input, const example_options *options);

#endif
