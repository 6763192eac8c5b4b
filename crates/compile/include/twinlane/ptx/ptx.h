// What lowered inline PTX calls, on AMD and the simulator. See src/front/assembly.
//
// The user's macros apply to lowered code, so each name that it uses starts with `__ptx_`.
#pragma once

#include <twinlane/ptx/registers.h>

#include <twinlane/ptx/convert.h>
#include <twinlane/ptx/float.h>
#include <twinlane/ptx/integer.h>
#include <twinlane/ptx/memory.h>
#include <twinlane/ptx/special.h>
#if TWINLANE_WARP_SIZE == 32
#include <twinlane/ptx/matrix.h>
#include <twinlane/ptx/warp.h>
#endif
