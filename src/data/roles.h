/* The layout of trajectories and of fields on a grid. Each axis of a column has a role: s for the
 * trajectories, t for the steps, x, y and z for the grid, and c for components. Where rows are no
 * steps of anything, they are t too. The first part decides the roles. */
#ifndef LK_DATA_ROLES_H
#define LK_DATA_ROLES_H

#include "src/data/axes.h"
#include "src/data/catalog.h"

/* Sets catalog->has_roles, and if so the columns' roles. `axes` is by column. */
lk_status lk_roles_choose(lk_catalog *catalog, const lk_dataset_options *options,
                          const lk_axes *axes);
/* Makes each array's steps [components, grid...]. */
lk_status lk_roles_apply(lk_catalog *catalog, const lk_dataset_options *options, lk_part *part);

#endif
