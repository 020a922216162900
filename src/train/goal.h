/* A metric and which way is better, as in --best: NAME, min:NAME or max:NAME. The `lockstep`
 * command uses this too. */
#ifndef LK_TRAIN_GOAL_H
#define LK_TRAIN_GOAL_H

#include <stdbool.h>
#include <string.h>

typedef struct {
    const char *metric; /* points into the text */
    double sign;        /* times the metric gives a score, of which lower is better */
} lk_goal;

/* Unless the text says, higher is better if a word of the name is that of a usual score. */
static inline lk_goal lk_goal_from(const char *text) {
    static const char *const scores[] = {"accuracy", "auc", "dice",      "f1",
                                         "iou",      "r2",  "precision", "recall"};
    if (strncmp(text, "min:", 4) == 0 || strncmp(text, "max:", 4) == 0)
        return (lk_goal){text + 4, text[1] == 'a' ? -1 : 1};
    for (const char *word = text; *word; word += *word != '\0') {
        size_t length = strcspn(word, "_./ ");
        for (size_t i = 0; i < sizeof scores / sizeof *scores; i++)
            if (strlen(scores[i]) == length && strncmp(word, scores[i], length) == 0)
                return (lk_goal){text, -1};
        word += length;
    }
    return (lk_goal){text, 1};
}

#endif
