/* The XML files inside a workbook, element by element. Names come without their namespaces. */
#ifndef LK_TOOLS_WORKBOOK_XML_H
#define LK_TOOLS_WORKBOOK_XML_H

#include "tools/lockstep/workbook.h"

typedef struct xml_reader xml_reader;

/* The first member of a format's own state. */
struct xml_reader {
    const char *path;
    archive *zip;
    sheet_sink *sink;
    lk_status (*begin)(xml_reader *reader, const char *element, const char **attributes);
    lk_status (*end)(xml_reader *reader, const char *element); /* may be NULL */
    bool collects; /* whether character data is added to `text` */
    char *text;    /* the format frees it */
    size_t length;
};

lk_status xml_read(xml_reader *reader, const char *member);
/* Empty if the element has none of that name. */
const char *xml_attribute(const char **attributes, const char *name);
/* Adds to `text`, up to SHEET_MAX_TEXT bytes. */
void xml_append(xml_reader *reader, const char *text, size_t length);
/* What was collected since the last call; valid until more is. */
const char *xml_take_text(xml_reader *reader);

#endif
