#include "tools/lockstep/archive.h"

#include <stdlib.h>
#include <string.h>

bool archive_recognize(const void *start, size_t length) {
    return length >= 4 && memcmp(start, "PK\3\4", 4) == 0;
}

#if LK_HAS_LIBZIP
#include <zip.h>

struct archive {
    const char *path;
    zip_t *zip;
};

archive *archive_open(const char *path) {
    int code;
    zip_t *opened = zip_open(path, ZIP_RDONLY, &code);
    if (!opened) {
        zip_error_t error;
        zip_error_init_with_code(&error, code);
        lk_fail(LK_BAD_INPUT, "cannot read %s: %s", path,
                code == ZIP_ER_NOZIP ? "it begins as a zip archive, but is truncated or damaged"
                                     : zip_error_strerror(&error));
        zip_error_fini(&error);
        return NULL;
    }
    archive *zip = command_allocate(1, sizeof *zip);
    *zip = (archive){path, opened};
    return zip;
}

void archive_close(archive *zip) {
    if (zip)
        zip_discard(zip->zip);
    free(zip);
}

void archive_list(archive *zip, path_list *members) {
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip->zip, 0); i++) {
        const char *name = zip_get_name(zip->zip, (zip_uint64_t)i, 0);
        if (name)
            path_list_add(members, command_format("%s", name));
    }
}

bool archive_has(archive *zip, const char *member) {
    return zip_name_locate(zip->zip, member, ZIP_FL_NOCASE) >= 0;
}

static lk_status unreadable(const archive *zip, const char *member, const char *cause) {
    return lk_fail(LK_BAD_INPUT, "cannot read %s in %s: %s", command_printable(member).text,
                   zip->path, cause);
}

lk_status archive_read(archive *zip, const char *member, archive_reader *take, void *context) {
    zip_file_t *file = zip_fopen(zip->zip, member, 0);
    if (!file && !(file = zip_fopen(zip->zip, member, ZIP_FL_NOCASE)))
        return unreadable(zip, member, zip_strerror(zip->zip));
    char piece[1 << 16];
    lk_status status = LK_OK;
    for (zip_int64_t length = 1; length > 0 && status == LK_OK;) {
        length = zip_fread(file, piece, sizeof piece);
        status = length < 0 ? unreadable(zip, member, zip_file_strerror(file))
                            : take(context, piece, (size_t)length);
    }
    zip_fclose(file);
    return status;
}

#else
#pragma GCC diagnostic ignored "-Wunused-parameter"

archive *archive_open(const char *path) {
    return LK_FAIL_NULL(LK_BAD_INPUT,
                        "%s is a zip archive, and this build has no libzip; install it and build "
                        "again, or unzip an .npz and save a workbook as CSV",
                        path);
}

void archive_close(archive *zip) {}

void archive_list(archive *zip, path_list *members) {}

bool archive_has(archive *zip, const char *member) {
    return false;
}

lk_status archive_read(archive *zip, const char *member, archive_reader *take, void *context) {
    return LK_UNSUPPORTED;
}
#endif
