/* Input files, which may be gzipped, and lists of them. */
#ifndef LK_TOOLS_INPUT_H
#define LK_TOOLS_INPUT_H

#include "tools/lockstep/command.h"

#include <stdio.h>
#include <zlib.h>

typedef struct {
    const char *path;
    gzFile stream;
    int descriptor;
    int64_t position; /* bytes read from the disk, for progress */
} input_file;

/* Refuses all but regular files, since inputs are read more than once. */
lk_status input_open(input_file *file, const char *path);
/* `*length` is less than `capacity` only at the end. */
lk_status input_read(input_file *file, void *bytes, size_t capacity, size_t *length);
/* Accepts a zeroed or closed file. */
void input_close(input_file *file);
/* The first bytes of a file. */
lk_status input_peek(const char *path, void *bytes, size_t capacity, size_t *length);
/* Bytes on disk; 0 if the file is absent. */
int64_t input_size(const char *path);

/* A new, empty file without a name, in the folder of `neighbour`, or in TMPDIR if that is NULL.
 * From now on it is what is read for `path`, such as a sheet or a member of an archive. It stays
 * open; flush it before it is read. NULL on failure. */
FILE *input_stand_in(const char *path, const char *neighbour);
bool input_has_stand_in(const char *path);

bool path_is_folder(const char *path);
const char *path_name(const char *path);
/* Of the files in a folder that trainers read. */
#define DATA_EXTENSIONS "h5 hdf5 hdf he5 nc nc4 cdf mat npz"
/* In any letter case, and before a ".gz". `extensions` is like "csv tsv". */
bool path_has_extension(const char *path, const char *extensions);
/* Whether one of `words` stands in the file's name, with no letter on either side. */
bool path_has_word(const char *path, const char *words);

typedef struct {
    size_t count, capacity;
    char **items;
} path_list;

/* Takes over `path`, which is from malloc. */
void path_list_add(path_list *list, char *path);
/* Adds a folder's entries, but for hidden ones, in the byte order of their names. */
lk_status path_list_add_folder(path_list *list, const char *folder);
/* Adds the names and shell patterns between commas, or one file that has commas in its name. */
void path_list_add_matches(path_list *list, const char *patterns);
void path_list_free(path_list *list);

#endif
