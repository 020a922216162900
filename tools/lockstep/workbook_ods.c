/* OpenDocument's .ods. Equal cells, and equal rows, are stored once with a count. */
#include "tools/lockstep/workbook_xml.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    xml_reader xml;
    json_t *cells; /* of the row: [column, text or number] */
    json_t *value; /* of the cell, unless it is its text */
    int64_t row, rows, column, columns;
    bool in_table, in_note;
} ods;

static bool is_cell(const char *element) {
    return !strcmp(element, "table-cell") || !strcmp(element, "covered-table-cell");
}

static bool is_space(const char *element) {
    return !strcmp(element, "p") || !strcmp(element, "s") || !strcmp(element, "tab") ||
           !strcmp(element, "line-break");
}

static int64_t repeats(const char **attributes, const char *name) {
    return lk_min64(lk_max64(strtoll(xml_attribute(attributes, name), NULL, 10), 1), INT32_MAX);
}

static json_t *value_of(const char **attributes) {
    const char *number = xml_attribute(attributes, "value");
    const char *date = xml_attribute(attributes, "date-value");
    const char *time = xml_attribute(attributes, "time-value"); /* like PT13H45M00S */
    const char *truth = xml_attribute(attributes, "boolean-value");
    char *rest;
    if (!strncmp(time, "PT", 2)) {
        long hours = strtol(time + 2, &rest, 10);
        long minutes = *rest ? strtol(rest + 1, &rest, 10) : 0;
        return json_sprintf("%02ld:%02ld:%06.3f", hours, minutes,
                            *rest ? strtod(rest + 1, NULL) : 0);
    }
    return *truth  ? json_string(*truth == 't' ? "TRUE" : "FALSE")
           : *date ? json_string(date)
           : *number && strcmp(xml_attribute(attributes, "value-type"), "string") != 0
               ? json_real(strtod(number, NULL))
               : NULL;
}

static lk_status begin_element(xml_reader *xml, const char *element, const char **attributes) {
    ods *book = (ods *)xml;
    book->in_note |= !strcmp(element, "annotation");
    if (!strcmp(element, "table")) {
        sheet_begin(xml->sink, xml_attribute(attributes, "name"), false);
        book->row = 0;
        book->in_table = true;
    } else if (!strcmp(element, "table-row")) {
        book->rows = repeats(attributes, "number-rows-repeated");
        book->column = 0;
    } else if (is_cell(element)) {
        book->columns = repeats(attributes, "number-columns-repeated");
        json_decref(book->value);
        book->value = value_of(attributes);
        xml_take_text(xml);
    } else if (!book->in_note && is_space(element) && xml->length > 0) {
        xml_append(xml, " ", 1);
    }
    xml->collects |= !book->in_note && !strcmp(element, "p");
    return LK_OK;
}

static void end_cell(ods *book) {
    const char *text = xml_take_text(&book->xml);
    if (!book->value && *text)
        book->value = json_string_nocheck(text);
    for (int64_t i = 0;
         book->value && i < book->columns && json_array_size(book->cells) <= SHEET_MAX_COLUMNS; i++)
        json_array_append_new(book->cells,
                              json_pack("[IO]", (json_int_t)book->column + i, book->value));
    book->column += book->columns;
}

static lk_status end_row(ods *book) {
    size_t count = book->in_table ? json_array_size(book->cells) : 0;
    for (int64_t row = book->row; count > 0 && row < book->row + book->rows; row++) {
        for (size_t i = 0; i < count; i++) {
            const json_t *cell = json_array_get(book->cells, i), *value = json_array_get(cell, 1);
            int64_t column = json_integer_value(json_array_get(cell, 0));
            LK_TRY(json_is_real(value)
                       ? sheet_number(book->xml.sink, row, column, json_real_value(value))
                       : sheet_text(book->xml.sink, row, column, json_string_value(value)));
        }
    }
    json_array_clear(book->cells);
    book->row += book->rows;
    return LK_OK;
}

static lk_status end_element(xml_reader *xml, const char *element) {
    ods *book = (ods *)xml;
    book->in_note &= strcmp(element, "annotation") != 0;
    xml->collects &= strcmp(element, "p") != 0;
    if (is_cell(element))
        end_cell(book);
    return strcmp(element, "table-row") == 0 ? end_row(book) : LK_OK;
}

lk_status ods_read(archive *zip, const char *path, sheet_sink *sink) {
    ods book = {{path, zip, sink, begin_element, .end = end_element}, .cells = json_array()};
    lk_status status = xml_read(&book.xml, "content.xml");
    json_decref(book.cells);
    json_decref(book.value);
    free(book.xml.text);
    return status;
}
