#include "tools/lockstep/workbook_xml.h"

#include <string.h>

static const char *local_name(const char *name) {
    const char *colon = strrchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *xml_attribute(const char **attributes, const char *name) {
    for (; *attributes; attributes += 2)
        if (strcmp(local_name(attributes[0]), name) == 0)
            return attributes[1];
    return "";
}

void xml_append(xml_reader *reader, const char *text, size_t length) {
    if (!reader->text)
        reader->text = command_allocate(SHEET_MAX_TEXT + 1, 1);
    if (reader->length + length > SHEET_MAX_TEXT)
        return;
    memcpy(reader->text + reader->length, text, length);
    reader->length += length;
}

const char *xml_take_text(xml_reader *reader) {
    xml_append(reader, "", 0);
    reader->text[reader->length] = '\0';
    reader->length = 0;
    return reader->text;
}

#if LK_HAS_EXPAT
#include <expat.h>

typedef struct {
    xml_reader *reader;
    const char *member;
    XML_Parser parser;
    lk_status status;
} parse;

static void on_begin(void *context, const char *element, const char **attributes) {
    parse *in = context;
    if (in->status == LK_OK)
        in->status = in->reader->begin(in->reader, local_name(element), attributes);
}

static void on_end(void *context, const char *element) {
    parse *in = context;
    if (in->status == LK_OK && in->reader->end)
        in->status = in->reader->end(in->reader, local_name(element));
}

static void on_text(void *context, const char *text, int length) {
    xml_reader *reader = ((parse *)context)->reader;
    if (reader->collects)
        xml_append(reader, text, (size_t)length);
}

static lk_status parse_piece(void *context, const char *bytes, size_t length) {
    parse *in = context;
    if (XML_Parse(in->parser, bytes, (int)length, length == 0) == XML_STATUS_OK ||
        in->status != LK_OK)
        return in->status;
    return lk_fail(LK_BAD_INPUT, "%s is damaged: %s in its part %s", in->reader->path,
                   XML_ErrorString(XML_GetErrorCode(in->parser)),
                   command_printable(in->member).text);
}

lk_status xml_read(xml_reader *reader, const char *member) {
    parse in = {reader, member, XML_ParserCreate(NULL), LK_OK};
    if (!in.parser)
        return lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    XML_SetUserData(in.parser, &in);
    XML_SetElementHandler(in.parser, on_begin, on_end);
    XML_SetCharacterDataHandler(in.parser, on_text);
    lk_status status = archive_read(reader->zip, member, parse_piece, &in);
    XML_ParserFree(in.parser);
    return status;
}
#else
lk_status xml_read(xml_reader *reader, const char *member) {
    (void)member;
    return lk_fail(LK_BAD_INPUT,
                   "%s is a workbook, and this build has no Expat; install it and "
                   "build again, or save the sheet as CSV",
                   reader->path);
}
#endif
