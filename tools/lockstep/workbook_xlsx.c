/* Excel's .xlsx. A cell may point into a shared list of strings, and a date is a number whose style
 * has a date's format. */
#include "tools/lockstep/workbook_xml.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef enum { NUMBER, DATE, TIME } number_style;

typedef struct {
    xml_reader xml;
    json_t *parts;   /* members, by the id of their relationship and by its type */
    json_t *sheets;  /* [name, id, hidden] */
    json_t *formats; /* number_style, by the id of a format that the file defines */
    json_t *styles;  /* number_style, in the order of the cells' styles */
    json_t *strings;
    bool from_1904, in_styles, in_phonetics;

    int64_t row, column;
    char type[12];
    number_style style;
    bool has_formula;
} xlsx;

static bool is(const char *text, const char *other) {
    return strcmp(text, other) == 0;
}

static lk_status note_part(xml_reader *xml, const char *element, const char **attributes) {
    json_t *parts = ((xlsx *)xml)->parts;
    if (!is(element, "Relationship"))
        return LK_OK;
    const char *target = xml_attribute(attributes, "Target");
    json_auto_t *member = *target == '/' ? json_string(target + 1) : json_sprintf("xl/%s", target);
    json_object_set(parts, xml_attribute(attributes, "Id"), member);
    json_object_set(parts, path_name(xml_attribute(attributes, "Type")), member);
    return LK_OK;
}

static lk_status note_sheet(xml_reader *xml, const char *element, const char **attributes) {
    xlsx *book = (xlsx *)xml;
    const char *system = xml_attribute(attributes, "date1904");
    book->from_1904 |= is(system, "1") || is(system, "true");
    if (is(element, "sheet"))
        json_array_append_new(
            book->sheets,
            json_pack("[ssb]", xml_attribute(attributes, "name"), xml_attribute(attributes, "id"),
                      strcasestr(xml_attribute(attributes, "state"), "hidden") != NULL));
    return LK_OK;
}

/* Letters count unless they are quoted, escaped, or in brackets, as a colour's are. */
static number_style style_of_format(const char *code) {
    bool has_day = false, has_time = false, has_m = false;
    for (const char *c = code; *c && *c != ';'; c++) {
        if (*c == '"' || *c == '[') {
            has_time |= *c == '[' && c[1] && strchr("hms", c[1]) && (c[2] == c[1] || c[2] == ']');
            c = strchr(c + 1, *c == '"' ? '"' : ']');
        } else if (strchr("\\_*", *c)) {
            c++;
        } else {
            int letter = tolower((unsigned char)*c);
            has_day |= letter == 'd' || letter == 'y';
            has_time |= letter == 'h' || letter == 's';
            has_m |= letter == 'm';
        }
        if (!c || !*c)
            break;
    }
    return has_day || (has_m && !has_time) ? DATE : has_time ? TIME : NUMBER;
}

static number_style style_of_built_in(long id) {
    if ((id >= 18 && id <= 21) || (id >= 45 && id <= 47))
        return TIME;
    return (id >= 14 && id <= 22) || (id >= 27 && id <= 36) || (id >= 50 && id <= 58) ? DATE
                                                                                      : NUMBER;
}

static lk_status note_style(xml_reader *xml, const char *element, const char **attributes) {
    xlsx *book = (xlsx *)xml;
    const char *id = xml_attribute(attributes, "numFmtId");
    const json_t *own = json_object_get(book->formats, id);
    book->in_styles |= is(element, "cellXfs");
    if (is(element, "numFmt") && !book->in_styles)
        json_object_set_new(book->formats, id,
                            json_integer(style_of_format(xml_attribute(attributes, "formatCode"))));
    if (is(element, "xf") && book->in_styles)
        json_array_append_new(
            book->styles,
            json_integer(own ? json_integer_value(own) : style_of_built_in(strtol(id, NULL, 10))));
    return LK_OK;
}

/* Control characters are spelt like _x000D_. They become a space. */
static const char *take_string(xlsx *book) {
    xml_take_text(&book->xml);
    char *to = book->xml.text;
    for (const char *from = to; *from;) {
        bool control = !strncmp(from, "_x00", 4) && (from[4] == '0' || from[4] == '1') && from[5] &&
                       from[6] == '_';
        *to++ = (char)(control ? ' ' : *from);
        from += control ? 7 : 1;
    }
    *to = '\0';
    return book->xml.text;
}

static int64_t column_of(const char *reference) {
    int64_t column = 0;
    for (; isalpha((unsigned char)*reference) && column <= SHEET_MAX_COLUMNS; reference++)
        column = 26 * column + toupper((unsigned char)*reference) - 'A' + 1;
    return column - 1;
}

static lk_status begin_element(xml_reader *xml, const char *element, const char **attributes) {
    xlsx *book = (xlsx *)xml;
    const char *place = xml_attribute(attributes, "r");
    book->in_phonetics |= is(element, "rPh");
    book->has_formula |= is(element, "f");
    xml->collects = (is(element, "t") || is(element, "v")) && !book->in_phonetics;
    if (is(element, "row")) {
        book->row =
            *place ? lk_min64(lk_max64(strtoll(place, NULL, 10), 0), INT32_MAX) - 1 : book->row + 1;
        book->column = -1;
    } else if (is(element, "c")) {
        book->column = *place ? column_of(place) : book->column + 1;
        book->has_formula = false;
        snprintf(book->type, sizeof book->type, "%s", xml_attribute(attributes, "t"));
        size_t style = strtoul(xml_attribute(attributes, "s"), NULL, 10);
        book->style = (number_style)json_integer_value(json_array_get(book->styles, style));
    }
    return LK_OK;
}

static lk_status put_date(const xlsx *book, double days) {
    enum { DAY_OF_1970 = 25569, DAYS_TO_1904 = 1462, DAY = 86400 };
    int64_t milliseconds = llround(days * DAY * 1000), seconds = milliseconds / 1000;
    char text[64];
    size_t length;
    if (book->style == TIME && days < 40) {
        length = (size_t)snprintf(text, sizeof text, "%02" PRId64 ":%02d:%02d", seconds / 3600,
                                  (int)(seconds / 60 % 60), (int)(seconds % 60));
    } else {
        time_t time = seconds + (int64_t)DAY * ((book->from_1904 ? DAYS_TO_1904 : 0) - DAY_OF_1970);
        length = strftime(text, sizeof text, milliseconds % (DAY * 1000L) ? "%F %T" : "%F",
                          gmtime_r(&time, &(struct tm){0}));
    }
    if (milliseconds % 1000)
        snprintf(text + length, sizeof text - length, ".%03d", (int)(milliseconds % 1000));
    return sheet_text(book->xml.sink, book->row, book->column, text);
}

static lk_status put_cell(xlsx *book) {
    enum { DAY_OF_10000 = 2958466 };
    const char *text = take_string(book);
    char *end;
    double value = strtod(text, &end);
    bool is_number = (!*book->type || is(book->type, "n")) && end > text && !*end;
    if (is_number && book->style != NUMBER && value >= 0 && value < DAY_OF_10000)
        return put_date(book, value);
    if (is_number)
        return sheet_number(book->xml.sink, book->row, book->column, value);
    if (*text && is(book->type, "s"))
        text = json_string_value(json_array_get(book->strings, strtoul(text, NULL, 10)));
    else if (*text && is(book->type, "b"))
        text = value != 0 ? "TRUE" : "FALSE";
    else if (!*text && book->has_formula && !is(book->type, "str"))
        text = SHEET_UNCALCULATED;
    if (!text)
        return lk_fail(LK_BAD_INPUT,
                       "%s is damaged: the text of a cell in row %" PRId64 " is missing",
                       book->xml.path, book->row + 1);
    return sheet_text(book->xml.sink, book->row, book->column, text);
}

static lk_status end_element(xml_reader *xml, const char *element) {
    xlsx *book = (xlsx *)xml;
    xml->collects = false;
    book->in_phonetics &= !is(element, "rPh");
    if (is(element, "si"))
        json_array_append_new(book->strings, json_string_nocheck(take_string(book)));
    return is(element, "c") ? put_cell(book) : LK_OK;
}

/* A part that the workbook does not have is passed over. */
static lk_status read_part(xlsx *book, const char *key) {
    const char *member = json_string_value(json_object_get(book->parts, key));
    return member ? xml_read(&book->xml, member) : LK_OK;
}

static lk_status read_book(xlsx *book) {
    book->xml.begin = note_part;
    LK_TRY(xml_read(&book->xml, "xl/_rels/workbook.xml.rels"));
    book->xml.begin = note_sheet;
    LK_TRY(xml_read(&book->xml, "xl/workbook.xml"));
    book->xml.begin = note_style;
    LK_TRY(read_part(book, "styles"));
    book->xml.begin = begin_element;
    book->xml.end = end_element;
    LK_TRY(read_part(book, "sharedStrings"));
    for (size_t i = 0; i < json_array_size(book->sheets); i++) {
        const char *name = "", *id = "";
        int hidden = false;
        json_unpack(json_array_get(book->sheets, i), "[ssb]", &name, &id, &hidden);
        book->row = -1;
        LK_TRY(sheet_begin(book->xml.sink, name, hidden) ? read_part(book, id) : LK_OK);
    }
    return LK_OK;
}

lk_status xlsx_read(archive *zip, const char *path, sheet_sink *sink) {
    json_auto_t *parts = json_object(), *sheets = json_array(), *formats = json_object();
    json_auto_t *styles = json_array(), *strings = json_array();
    xlsx book = {{.path = path, .zip = zip, .sink = sink},
                 parts,
                 sheets,
                 formats,
                 styles,
                 .strings = strings};
    lk_status status = read_book(&book);
    free(book.xml.text);
    return status;
}
