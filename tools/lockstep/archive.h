/* The members of a zip file, such as an .npz or a workbook. */
#ifndef LK_TOOLS_ARCHIVE_H
#define LK_TOOLS_ARCHIVE_H

#include "tools/lockstep/input.h"

typedef struct archive archive;

bool archive_recognize(const void *start, size_t length);
/* NULL on failure. `path` must outlive the archive. */
archive *archive_open(const char *path);
void archive_close(archive *zip);
void archive_list(archive *zip, path_list *members);
bool archive_has(archive *zip, const char *member);

/* Hands over a member piece by piece; the last piece is empty. */
typedef lk_status archive_reader(void *context, const char *bytes, size_t length);
lk_status archive_read(archive *zip, const char *member, archive_reader *take, void *context);

#endif
