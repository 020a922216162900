/* PNG, JPEG and BMP files, as a viewer shows them: turned as their EXIF data says, and with a
 * background behind transparent pixels. */
#ifndef LK_TOOLS_IMAGE_H
#define LK_TOOLS_IMAGE_H

#include "tools/lockstep/input.h"

enum { IMAGE_MAX_SIDE = 1 << 15, IMAGE_MAX_PIXELS = 1 << 27 };

typedef struct {
    int height, width;
    int channels;  /* 1 or 3 */
    bool on_black; /* what shows through transparent pixels; otherwise white */
    bool deep;     /* 16 bits to a value, not 8 */
} image_format;

/* By its name; true also for kinds of image that cannot be read, so that none is passed over. */
bool image_recognize(const char *path);
/* Calls `visit` for every file in and below a folder, in the order of the names. */
lk_status image_walk(const char *folder, lk_status (*visit)(void *context, const char *path),
                     void *context);
/* Reads the header alone. */
lk_status image_describe(const char *path, image_format *format);
/* Fills `planes`, [channels, height, width]. An image of another size is scaled until it just
 * covers that of `format`, and its middle is taken. */
lk_status image_read(const char *path, image_format format, void *planes);

#endif
