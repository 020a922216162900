#include "tools/lockstep/image.h"

#include "src/io/plain_file.h"
#include "tools/lockstep/image_orientation.h"

#include <math.h>
#include <stb_image.h>
#include <stdlib.h>

bool image_recognize(const char *path) {
    return path_has_extension(path,
                              "png jpg jpeg jpe jfif bmp gif tif tiff webp heic avif pgm ppm");
}

static lk_status walk(const char *folder, lk_status (*visit)(void *context, const char *path),
                      void *context, int depth) {
    enum { MAX_DEPTH = 16 };
    if (depth > MAX_DEPTH)
        return lk_fail(LK_BAD_INPUT, "%s lies more than the limit of %d folders deep", folder,
                       MAX_DEPTH);
    path_list entries = {0};
    lk_status status = path_list_add_folder(&entries, folder);
    for (size_t i = 0; i < entries.count && status == LK_OK; i++)
        status = path_is_folder(entries.items[i])
                     ? walk(entries.items[i], visit, context, depth + 1)
                     : visit(context, entries.items[i]);
    path_list_free(&entries);
    return status;
}

lk_status image_walk(const char *folder, lk_status (*visit)(void *context, const char *path),
                     void *context) {
    return walk(folder, visit, context, 0);
}

/* Orientations from 5 on exchange rows and columns. */
static bool lies_on_its_side(int orientation) {
    return orientation >= 5;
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
    bool turned = known && lies_on_its_side(image_orientation(file, path));
    fclose(file);
    if (!known)
        return unreadable(path, "it is of another kind, or damaged");
    int64_t height = llabs(format->height); /* a BMP stored from the top down has a negative one */
    if (height < 1 || format->width < 1 || height > IMAGE_MAX_SIDE ||
        format->width > IMAGE_MAX_SIDE || height * format->width > IMAGE_MAX_PIXELS)
        return lk_fail(LK_BAD_INPUT, "%s is %lldx%d pixels; the limit is %d a side and %d in all",
                       path, (long long)height, format->width, IMAGE_MAX_SIDE, IMAGE_MAX_PIXELS);
    format->height = turned ? format->width : (int)height;
    format->width = turned ? (int)height : format->width;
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

/* Pixel (y, x) of the upright image begins at first[y * down + x * across]. */
typedef struct {
    const uint16_t *first;
    ptrdiff_t down, across;
    int height, width;
} pixels;

static pixels upright(const uint16_t *values, int height, int width, int channels,
                      int orientation) {
    static const bool from_right[9] = {[2] = true, [3] = true, [7] = true, [8] = true};
    static const bool from_below[9] = {[3] = true, [4] = true, [6] = true, [7] = true};
    ptrdiff_t across = channels, down = across * width;
    if (from_right[orientation]) {
        values += (width - 1) * across;
        across = -across;
    }
    if (from_below[orientation]) {
        values += (height - 1) * down;
        down = -down;
    }
    return lies_on_its_side(orientation) ? (pixels){values, across, down, width, height}
                                         : (pixels){values, down, across, height, width};
}

/* Each pixel has its opacity after its channels. */
static void show_background(uint16_t *values, size_t count, image_format format) {
    uint64_t background = format.on_black ? 0 : UINT16_MAX;
    for (size_t i = 0; i < count; i++, values += format.channels + 1) {
        uint64_t opacity = values[format.channels];
        for (int c = 0; opacity < UINT16_MAX && c < format.channels; c++)
            values[c] = (uint16_t)((values[c] * opacity + background * (UINT16_MAX - opacity) +
                                    UINT16_MAX / 2) /
                                   UINT16_MAX);
    }
}

static double resample(const pixels *image, footprint rows, footprint columns, int channel) {
    double sum = 0, total = 0;
    for (int y = rows.first; y < rows.end; y++) {
        const uint16_t *row = image->first + y * image->down + channel;
        for (int x = columns.first; x < columns.end; x++) {
            double share = weight(rows, y) * weight(columns, x);
            sum += share * row[x * image->across];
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
                        ? image->first[y * image->down + x * image->across + channel]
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
    int orientation = image_orientation(from.file, path), height, width;
    uint16_t *values =
        stbi_load_16_from_callbacks(&calls, &from, &width, &height, &(int){0}, format.channels + 1);
    fclose(from.file);
    const char *cause = from.ran_out ? "it is truncated" : stbi_failure_reason();
    lk_status status =
        values && !from.ran_out ? LK_OK : unreadable(path, cause ? cause : "it is damaged");
    if (status == LK_OK) {
        show_background(values, (size_t)height * (size_t)width, format);
        pixels image = upright(values, height, width, format.channels + 1, orientation);
        fill_planes(&image, format, planes);
    }
    stbi_image_free(values);
    return status;
}
