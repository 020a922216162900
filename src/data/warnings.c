#include "src/data/warnings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void lk_warnings_add(lk_warnings *warnings, const char *format, ...) {
    size_t kind = 0, used = strlen(warnings->text);
    while (kind < LK_LENGTH(warnings->kinds) && warnings->kinds[kind] &&
           warnings->kinds[kind] != format)
        kind++;
    if (kind == LK_LENGTH(warnings->kinds) || warnings->kinds[kind] ||
        used + 2 > sizeof warnings->text)
        return;
    warnings->kinds[kind] = format;
    if (used > 0)
        warnings->text[used++] = '\n';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warnings->text + used, sizeof warnings->text - used, format, arguments);
    va_end(arguments);
}
