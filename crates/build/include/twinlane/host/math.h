// The functions that nvcc adds to the host's math library. A template gives way to a C library that has the function.
#pragma once

#include <math.h>

#define __TL_MIN_MAX(R, A, B)                                       \
    inline R min(A a, B b) { return (R)b < (R)a ? (R)b : (R)a; }    \
    inline R max(A a, B b) { return (R)a < (R)b ? (R)b : (R)a; }
#define __TL_INTEGERS(I)                                                          \
    __TL_MIN_MAX(I, I, I) __TL_MIN_MAX(unsigned I, unsigned I, unsigned I)        \
    __TL_MIN_MAX(unsigned I, I, unsigned I) __TL_MIN_MAX(unsigned I, unsigned I, I)
#define __TL_REALS(R, A, B)                            \
    inline R min(A a, B b) { return fmin(R(a), R(b)); } \
    inline R max(A a, B b) { return fmax(R(a), R(b)); }
__TL_INTEGERS(int) __TL_INTEGERS(long) __TL_INTEGERS(long long)
__TL_REALS(float, float, float) __TL_REALS(double, double, double)
__TL_REALS(double, float, double) __TL_REALS(double, double, float)
#undef __TL_MIN_MAX
#undef __TL_INTEGERS
#undef __TL_REALS

template <int = 0> unsigned umin(unsigned a, unsigned b) { return min(a, b); }
template <int = 0> unsigned umax(unsigned a, unsigned b) { return max(a, b); }
template <int = 0> long long llmin(long long a, long long b) { return min(a, b); }
template <int = 0> long long llmax(long long a, long long b) { return max(a, b); }
template <int = 0> unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
template <int = 0> unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }
template <int = 0> double rsqrt(double x) { return 1 / sqrt(x); }

namespace __tl {

constexpr long double pi = 3.141592653589793238462643383279502884L;

// The argument reduction is exact, so whole numbers give exact zeros.
inline double sin_pi(long double x) {
    const long double reduced = remainderl(x, 2);
    return sinl(pi * (fabsl(reduced) > 0.5 ? copysignl(1, reduced) - reduced : reduced));
}

// Bisects for the positive x at which `is_below(x)` turns false. erfc(28) is less than any double.
template <class Predicate> double bisect(Predicate is_below) {
    double low = 0;
    double high = 28;
    for (double middle = high / 2; low < middle && middle < high; middle = (low + high) / 2) {
        (is_below(middle) ? low : high) = middle;
    }
    return low;
}

inline double inverse_erfc(double y) {
    if (y > 1) return -inverse_erfc(2 - y);
    if (!(y > 0)) return y == 0 ? INFINITY : NAN;
    if (y > 0.5) return bisect([=](double x) { return erf(x) < 1 - y; });
    return bisect([=](double x) { return erfc(x) > y; });
}

inline double inverse_erf(double y) {
    const double size = fabs(y);
    return copysign(size < 0.5 ? bisect([=](double x) { return erf(x) < size; }) : inverse_erfc(1 - size), y);
}

// Before erfc underflows, its asymptotic series takes over.
inline double scaled_erfc(long double x) {
    if (x < 100) return expl(x * x) * erfcl(x);
    const long double step = 1 / (2 * x * x);
    return (1 - step * (1 - 3 * step * (1 - 5 * step))) / (x * sqrtl(pi));
}

}  // namespace __tl

#define __TL_BOTH_PRECISIONS(name, value)                       \
    template <int = 0> double name(double x) { return value; }  \
    template <int = 0> float name##f(float x) { return name(double(x)); }
__TL_BOTH_PRECISIONS(rcbrt, 1 / cbrt(x))
__TL_BOTH_PRECISIONS(sinpi, __tl::sin_pi(x))
__TL_BOTH_PRECISIONS(cospi, __tl::sin_pi(0.5L - fabs(remainder(x, 2))))
__TL_BOTH_PRECISIONS(erfinv, __tl::inverse_erf(x))
__TL_BOTH_PRECISIONS(erfcinv, __tl::inverse_erfc(x))
__TL_BOTH_PRECISIONS(erfcx, __tl::scaled_erfc(x))
__TL_BOTH_PRECISIONS(normcdf, erfc(-x / sqrt(2.0)) / 2)
__TL_BOTH_PRECISIONS(normcdfinv, -sqrt(2.0) * __tl::inverse_erfc(2 * x))
#undef __TL_BOTH_PRECISIONS

template <int = 0> void sincospi(double x, double* sine, double* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
template <int = 0> void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
