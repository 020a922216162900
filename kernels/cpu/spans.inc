/* For a template of each_type.h: `count` elements of a contiguous view from `first` on, as `real`.
 * They stay where they lie, unless they are 16-bit floats, which pass through `spare`. */

static real *TYPED(open_span)(const lk_view *view, int64_t first, int64_t count, real *spare,
                              bool read) {
    if (view->dtype == REAL_DTYPE)
        return lk_address_at(view, first);
    if (read)
        TYPED(lk_load)(spare, lk_address_at(view, first), view->dtype, 1, count);
    return spare;
}

static void TYPED(close_span)(const lk_view *view, int64_t first, int64_t count,
                              const real *values) {
    if (view->dtype != REAL_DTYPE)
        TYPED(lk_store)(lk_address_at(view, first), values, view->dtype, 1, count);
}
