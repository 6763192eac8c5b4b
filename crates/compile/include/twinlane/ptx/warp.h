// The warp instructions that have no CUDA function of the same form. A pair is a result and its predicate.
#pragma once

#include <twinlane/ptx/special.h>

// `control` has a mask that splits the warp into segments, above the limit of a source within its segment.
#define __TL_SHUFFLE(mode, source_lane, in_range)                                                                            \
    template <int = 0> __TL_PTX __ptx_vector<unsigned, 2> __ptx_shfl_##mode(unsigned mask, unsigned x, unsigned index, unsigned control) { \
        const int lane = __ptx_laneid(), b = index % 32, segment = control >> 8 & 31;                                        \
        const int limit = (lane & segment) | (control & 31 & ~segment), source = source_lane;                                \
        return {{__shfl_sync(mask, x, source in_range limit ? source : lane), source in_range limit}};                       \
    }
__TL_SHUFFLE(up, lane - b, >=)
__TL_SHUFFLE(down, lane + b, <=)
__TL_SHUFFLE(bfly, lane ^ b, <=)
__TL_SHUFFLE(idx, (lane & segment) | (b & ~segment), <=)
#undef __TL_SHUFFLE

template <class T> __TL_PTX __ptx_vector<unsigned, 2> __ptx_match_all(unsigned mask, T x) {
    int are_all_equal;
    const unsigned lanes = __match_all_sync(mask, x, &are_all_equal);
    return {{lanes, are_all_equal != 0}};
}

template <int = 0> __TL_PTX __ptx_vector<unsigned, 2> __ptx_elect(unsigned mask) {
    const unsigned leader = __ffs(__ballot_sync(mask, true)) - 1;
    return {{leader, leader == __ptx_laneid()}};
}
