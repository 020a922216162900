#include "src/data/lzf_filter.h"

#if LK_HAS_LZF
#include <errno.h>
#include <lzf.h>

enum { LZF_FILTER = 32000, MOST_GROWTH = 128 };

/* The third setting, if there is one, is the size of a chunk. */
static size_t inflate_chunk(unsigned flags, size_t count, const unsigned settings[], size_t bytes,
                            size_t *capacity, void **buffer) {
    size_t room = count >= 3 && settings[2] ? settings[2] : *capacity;
    for (; (flags & H5Z_FLAG_REVERSE) && room > 0 && room <= UINT32_MAX; room *= 2) {
        void *inflated = H5allocate_memory(room, false);
        size_t length =
            inflated ? lzf_decompress(*buffer, (unsigned)bytes, inflated, (unsigned)room) : 0;
        bool too_small = length == 0 && errno == E2BIG && room < MOST_GROWTH * bytes;
        H5free_memory(length ? *buffer : inflated);
        if (length) {
            *buffer = inflated;
            *capacity = room;
        }
        if (!too_small)
            return length;
    }
    return 0;
}
#endif

int lk_filter_available(H5Z_filter_t filter) {
    if (H5Zfilter_avail(filter) > 0)
        return 1;
#if LK_HAS_LZF
    static const H5Z_class2_t lzf = {H5Z_CLASS_T_VERS, LZF_FILTER, .decoder_present = 1,
                                     .name = "lzf", .filter = inflate_chunk};
    return filter == LZF_FILTER && H5Zregister(&lzf) >= 0;
#else
    return 0;
#endif
}
