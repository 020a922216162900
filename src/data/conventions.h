/* What PDEBench and The Well say about their axes, having no NetCDF dimensions. */
#ifndef LK_DATA_CONVENTIONS_H
#define LK_DATA_CONVENTIONS_H

#include "src/data/axes.h"

/* A letter for each axis, as in roles.h, from The Well's attributes. False if it has none. */
bool lk_well_roles(const lk_axes *axes, char roles[LK_MAX_AXES + 1]);

/* The dataset with the coordinates of an axis whose role is t, x, y or z; empty if there is none.
 * That of times may have a row for each trajectory, or one time too many. */
lk_text lk_coordinate_of(const lk_axes *axes, int axis, char role);

#endif
