/* PNG, JPEG and BMP files. */
#ifndef LK_TOOLS_IMAGE_H
#define LK_TOOLS_IMAGE_H

#include "tools/lockstep/command.h"

enum { IMAGE_MAX_SIDE = 1 << 15, IMAGE_MAX_PIXELS = 1 << 27 };

typedef struct {
    int height, width;
    int channels; /* 1 or 3; transparency is ignored */
    bool deep;    /* 16 bits to a value, not 8 */
} image_format;

/* By its name; true also for kinds of image that cannot be read, so that none is passed over. */
bool image_recognize(const char *path);
/* Reads the header alone. */
lk_status image_describe(const char *path, image_format *format);
/* Fills `planes`, [channels, height, width]. An image of another size is scaled until it just
 * covers that of `format`, and its middle is taken. */
lk_status image_read(const char *path, image_format format, void *planes);

#endif
