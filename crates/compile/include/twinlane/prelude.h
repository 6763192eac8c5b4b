// Included before every source. Declares what nvcc has without an #include, unless the target's compiler has it too.
#pragma once

#ifdef TWINLANE_HIP
#include <twinlane/hip/language.h>
#endif

#include <twinlane/base.h>

#ifndef TWINLANE_CUDA
#include <twinlane/bits.h>
#include <twinlane/simd.h>
#endif

#ifdef TWINLANE_HIP
#include <twinlane/hip/atomics.h>
#include <twinlane/hip/coordinates.h>
#include <twinlane/hip/intrinsics.h>
#include <twinlane/hip/libc.h>
#include <twinlane/hip/math.h>
#include <twinlane/hip/warp.h>
#endif

#ifndef TWINLANE_CUDA
#include <twinlane/nv_atomic.h>
#include <twinlane/std/move.h>
#endif
#include <twinlane/cuda/runtime.h>
#include <twinlane/dependent_launch.h>
#include <twinlane/std/limits.h>
#include <twinlane/std/math.h>
#include <twinlane/std/stddef.h>

#ifndef CUDART_VERSION
#define CUDART_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif
