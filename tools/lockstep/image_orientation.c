#include "tools/lockstep/image_orientation.h"

#include <endian.h>
#include <string.h>

#if LK_HAS_LIBEXIF
#include <libexif/exif-loader.h>

static ExifData *from_jpeg(FILE *file) {
    ExifLoader *loader = exif_loader_new();
    unsigned char piece[4096];
    for (size_t length; loader && (length = fread(piece, 1, sizeof piece, file)) > 0;)
        if (!exif_loader_write(loader, piece, (unsigned)length))
            break;
    ExifData *data = exif_loader_get_data(loader);
    exif_loader_unref(loader);
    return data;
}

/* libexif knows no PNG, so it is handed the eXIf chunk with the prefix that JPEG gives it. */
static ExifData *from_png(FILE *file) {
    enum { SIGNATURE = 8, CHECKSUM = 4, PREFIX = 6 };
    struct {
        uint32_t length;
        char type[4];
    } chunk;
    for (long skip = SIGNATURE;
         fseek(file, skip, SEEK_CUR) == 0 && fread(&chunk, sizeof chunk, 1, file) == 1;
         skip = (long)be32toh(chunk.length) + CHECKSUM) {
        if (memcmp(chunk.type, "eXIf", 4) != 0)
            continue;
        unsigned char bytes[1 << 16] = "Exif";
        size_t wanted = (size_t)lk_min64(be32toh(chunk.length), sizeof bytes - PREFIX);
        size_t length = fread(bytes + PREFIX, 1, wanted, file);
        return exif_data_new_from_data(bytes, (unsigned)(PREFIX + length));
    }
    return NULL;
}

int image_orientation(FILE *file, const char *path) {
    (void)path;
    rewind(file);
    int first = ungetc(fgetc(file), file), orientation = 1;
    ExifData *data = first == 0xFF ? from_jpeg(file) : first == 0x89 ? from_png(file) : NULL;
    ExifEntry *entry =
        data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : NULL;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        orientation = exif_get_short(entry->data, exif_data_get_byte_order(data));
    if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        orientation = (int)exif_get_long(entry->data, exif_data_get_byte_order(data));
    exif_data_unref(data);
    rewind(file);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

#else

int image_orientation(FILE *file, const char *path) {
    static bool warned;
    char start[4096];
    rewind(file);
    size_t length = fread(start, 1, sizeof start, file);
    rewind(file);
    if (!warned && (memmem(start, length, "Exif", 5) || memmem(start, length, "eXIf", 4))) {
        fprintf(stderr,
                "warning: %s has EXIF data, but this build has no libexif, so no image is "
                "turned upright\n",
                path);
        warned = true;
    }
    return 1;
}
#endif
