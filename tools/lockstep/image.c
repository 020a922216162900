#include "tools/lockstep/image.h"

#include "src/io/plain_file.h"
#include "tools/lockstep/input.h"

#include <math.h>
#include <stb_image.h>
#include <stdlib.h>

bool image_recognize(const char *path) {
    return path_has_extension(path,
                              "png jpg jpeg jpe jfif bmp gif tif tiff webp heic avif pgm ppm");
}

static lk_status unreadable(const char *path, const char *cause) {
    return lk_fail(LK_BAD_INPUT, "cannot read %s as a PNG, JPEG or BMP image: %s", path, cause);
}

lk_status image_describe(const char *path, image_format *format) {
    FILE *file = lk_input_open(path, &(int64_t){0});
    if (!file)
        return LK_BAD_INPUT;
    int channels = 0;
    bool known = stbi_info_from_file(file, &format->width, &format->height, &channels);
    format->deep = known && stbi_is_16_bit_from_file(file);
    format->channels = channels < 3 ? 1 : 3;
    fclose(file);
    if (!known)
        return unreadable(path, "it is of another kind, or damaged");
    int64_t height = llabs(format->height); /* a BMP stored from the top down has a negative one */
    if (height < 1 || format->width < 1 || height > IMAGE_MAX_SIDE ||
        format->width > IMAGE_MAX_SIDE || height * format->width > IMAGE_MAX_PIXELS)
        return lk_fail(LK_BAD_INPUT, "%s is %lldx%d pixels; the limit is %d a side and %d in all",
                       path, (long long)height, format->width, IMAGE_MAX_SIDE, IMAGE_MAX_PIXELS);
    format->height = (int)height;
    return LK_OK;
}

/* The decoder makes up the pixels of a truncated file, so reads past its end are noted. */
typedef struct {
    FILE *file;
    bool ran_out;
} source;

static int read_source(void *context, char *bytes, int count) {
    source *from = context;
    size_t length = fread(bytes, 1, (size_t)count, from->file);
    from->ran_out |= length == 0 && count > 0;
    return (int)length;
}

static void skip_source(void *context, int count) {
    fseek(((source *)context)->file, count, SEEK_CUR);
}

static int source_has_ended(void *context) {
    return ((source *)context)->ran_out;
}

/* The source pixels that make one pixel along an axis, by a triangle filter. It widens when the
 * image shrinks, so that every source pixel counts. */
typedef struct {
    int first, end;
    double centre, radius;
} footprint;

static footprint footprint_of(int index, int size, int source_size, double step) {
    double centre = source_size / 2.0 + (index + 0.5 - size / 2.0) * step, radius = fmax(step, 1);
    return (footprint){(int)fmax(centre - radius + 0.5, 0),
                       (int)fmin(centre + radius + 0.5, source_size), centre, radius};
}

static double weight(footprint along, int index) {
    return fmax(1 - fabs(index + 0.5 - along.centre) / along.radius, 0);
}

typedef struct {
    uint16_t *values; /* [height, width, channels] */
    int height, width, channels;
} pixels;

static double resample(const pixels *image, footprint rows, footprint columns, int channel) {
    double sum = 0, total = 0;
    for (int y = rows.first; y < rows.end; y++) {
        const uint16_t *row = image->values + (size_t)y * image->width * image->channels;
        for (int x = columns.first; x < columns.end; x++) {
            double share = weight(rows, y) * weight(columns, x);
            sum += share * row[x * image->channels + channel];
            total += share;
        }
    }
    return sum / total;
}

static void fill_planes(const pixels *image, image_format format, void *planes) {
    bool same_size = image->height == format.height && image->width == format.width;
    double step = fmin((double)image->height / format.height, (double)image->width / format.width);
    size_t next = 0;
    for (int channel = 0; channel < format.channels; channel++)
        for (int y = 0; y < format.height; y++)
            for (int x = 0; x < format.width; x++, next++) {
                double value =
                    same_size
                        ? image->values[((size_t)y * format.width + x) * format.channels + channel]
                        : resample(image, footprint_of(y, format.height, image->height, step),
                                   footprint_of(x, format.width, image->width, step), channel);
                if (format.deep)
                    ((uint16_t *)planes)[next] = (uint16_t)(value + 0.5);
                else
                    ((uint8_t *)planes)[next] = (uint8_t)(value / 257 + 0.5);
            }
}

lk_status image_read(const char *path, image_format format, void *planes) {
    static const stbi_io_callbacks calls = {read_source, skip_source, source_has_ended};
    source from = {lk_input_open(path, &(int64_t){0}), false};
    if (!from.file)
        return LK_BAD_INPUT;
    pixels image = {.channels = format.channels};
    image.values = stbi_load_16_from_callbacks(&calls, &from, &image.width, &image.height,
                                               &(int){0}, format.channels);
    fclose(from.file);
    const char *cause = from.ran_out ? "it is truncated" : stbi_failure_reason();
    lk_status status =
        image.values && !from.ran_out ? LK_OK : unreadable(path, cause ? cause : "it is damaged");
    if (status == LK_OK)
        fill_planes(&image, format, planes);
    stbi_image_free(image.values);
    return status;
}
