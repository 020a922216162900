#ifndef LK_TRAIN_C_LOCALE_H
#define LK_TRAIN_C_LOCALE_H

#include <locale.h>

static inline void lk_restore_locale(const locale_t *old) {
    freelocale(uselocale(*old));
}

/* Until the function returns, numbers have a decimal point, whatever the host program's locale. */
#define LK_C_LOCALE                                                                                \
    __attribute__((cleanup(lk_restore_locale), unused)) locale_t lk_old_locale =                   \
        uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0))

#endif
