#ifndef LK_TOOLS_IMAGE_ORIENTATION_H
#define LK_TOOLS_IMAGE_ORIENTATION_H

#include "tools/lockstep/command.h"

#include <stdio.h>

/* The EXIF orientation of a JPEG or PNG file, 1 to 8; 1 if it states none. Rewinds the file. */
int image_orientation(FILE *file, const char *path);

#endif
