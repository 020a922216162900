/* Which of an import's arrays are the inputs and the labels of which split. */
#ifndef LK_TOOLS_ARRAY_ROLES_H
#define LK_TOOLS_ARRAY_ROLES_H

#include "tools/lockstep/import.h"

enum { ROLE_X, ROLE_Y, ROLES };

typedef struct {
    /* For input_open; NULL if there is none. A member of an archive is like "all.npz:x_train". */
    char *path[DATASET_SPLITS][ROLES];
} array_roles;

/* Says what it chose, and unpacks those members. `roles` must be freed after a failure too. */
lk_status array_roles_assign(array_roles *roles, const import_job *job);
void array_roles_free(array_roles *roles);

#endif
