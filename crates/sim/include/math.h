// The math library: the system's where C has the function, and written here where only CUDA does.

#define __TWINLANE_UNARY(R, name)                   \
    extern "C" R(double) name(double) noexcept;     \
    extern "C" R(float) name##f(float) noexcept;    \
    inline R(float) name(float x) { return name##f(x); }
#define __TWINLANE_BINARY(name)                                       \
    extern "C" double name(double, double) noexcept;                  \
    extern "C" float name##f(float, float) noexcept;                  \
    inline float name(float x, float y) { return name##f(x, y); }
#define __TWINLANE_WITH(name, Second)                    \
    extern "C" double name(double, Second) noexcept;     \
    extern "C" float name##f(float, Second) noexcept;    \
    inline float name(float x, Second y) { return name##f(x, y); }

#define __TWINLANE_SAME(T) T
#define __TWINLANE_INT(T) int
#define __TWINLANE_F(name) __TWINLANE_UNARY(__TWINLANE_SAME, name)
__TWINLANE_F(acos) __TWINLANE_F(acosh) __TWINLANE_F(asin) __TWINLANE_F(asinh) __TWINLANE_F(atan)
__TWINLANE_F(atanh) __TWINLANE_F(cbrt) __TWINLANE_F(ceil) __TWINLANE_F(cos) __TWINLANE_F(cosh)
__TWINLANE_F(erf) __TWINLANE_F(erfc) __TWINLANE_F(exp) __TWINLANE_F(exp2) __TWINLANE_F(exp10)
__TWINLANE_F(expm1) __TWINLANE_F(fabs) __TWINLANE_F(floor) __TWINLANE_F(lgamma) __TWINLANE_F(log)
__TWINLANE_F(log10) __TWINLANE_F(log1p) __TWINLANE_F(log2) __TWINLANE_F(logb) __TWINLANE_F(nearbyint)
__TWINLANE_F(rint) __TWINLANE_F(round) __TWINLANE_F(sin) __TWINLANE_F(sinh) __TWINLANE_F(sqrt)
__TWINLANE_F(tan) __TWINLANE_F(tanh) __TWINLANE_F(tgamma) __TWINLANE_F(trunc)
__TWINLANE_F(j0) __TWINLANE_F(j1) __TWINLANE_F(y0) __TWINLANE_F(y1)
__TWINLANE_UNARY(__TWINLANE_INT, ilogb)
__TWINLANE_BINARY(atan2) __TWINLANE_BINARY(copysign) __TWINLANE_BINARY(fdim)
__TWINLANE_BINARY(fmod) __TWINLANE_BINARY(hypot) __TWINLANE_BINARY(nextafter)
__TWINLANE_BINARY(pow) __TWINLANE_BINARY(remainder)
__TWINLANE_WITH(frexp, int*) __TWINLANE_WITH(ldexp, int) __TWINLANE_WITH(scalbn, int) __TWINLANE_WITH(scalbln, long)

// Unlike the C library's, these functions saturate, and take -0 to be below +0.
#define __TWINLANE_WHOLE(R, name, rounded)                                                               \
    inline R name(double x) { return x >= 0x1p63 ? ~0ull >> 1 : x > -0x1p63 ? (R)rounded(x) : 1ull << 63; } \
    inline R name##f(float x) { return name(double(x)); }                                                \
    inline R name(float x) { return name##f(x); }
__TWINLANE_WHOLE(long, lrint, rint) __TWINLANE_WHOLE(long, lround, round)
__TWINLANE_WHOLE(long long, llrint, rint) __TWINLANE_WHOLE(long long, llround, round)
#define __TWINLANE_EXTREMES(T, f)                                                                                   \
    inline T fmin##f(T x, T y) { return x < y || y != y || (x == y && __builtin_signbit(x)) ? x : y; }              \
    inline T fmax##f(T x, T y) { return x > y || y != y || (x == y && __builtin_signbit(y)) ? x : y; }
__TWINLANE_EXTREMES(double, ) __TWINLANE_EXTREMES(float, ) __TWINLANE_EXTREMES(float, f)

extern "C" {
double fma(double, double, double) noexcept;
float fmaf(float, float, float) noexcept;
double modf(double, double*) noexcept;
float modff(float, float*) noexcept;
double remquo(double, double, int*) noexcept;
float remquof(float, float, int*) noexcept;
void sincos(double, double*, double*) noexcept;
void sincosf(float, float*, float*) noexcept;
double nan(const char*) noexcept;
float nanf(const char*) noexcept;
double jn(int, double) noexcept;
float jnf(int, float) noexcept;
double yn(int, double) noexcept;
float ynf(int, float) noexcept;
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float modf(float x, float* whole) { return modff(x, whole); }
inline float remquo(float x, float y, int* quotient) { return remquof(x, y, quotient); }
inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float pow(float x, int y) { return (float)pow((double)x, (double)y); }
inline long abs(long x) { return labs(x); }
inline long long abs(long long x) { return llabs(x); }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }

#define __TWINLANE_TEST(name)                                  \
    inline bool name(float x) { return __builtin_##name(x); }  \
    inline bool name(double x) { return __builtin_##name(x); } \
    inline int __##name##f(float x) { return name(x); }        \
    inline int __##name(double x) { return name(x); }
__TWINLANE_TEST(isnan) __TWINLANE_TEST(isinf) __TWINLANE_TEST(isfinite) __TWINLANE_TEST(signbit)

#define __TWINLANE_MIN_MAX(R, A, B)                                    \
    inline R min(A a, B b) { return (R)b < (R)a ? (R)b : (R)a; }       \
    inline R max(A a, B b) { return (R)b > (R)a ? (R)b : (R)a; }
#define __TWINLANE_BOTH_SIGNS(T)                                                      \
    __TWINLANE_MIN_MAX(T, T, T) __TWINLANE_MIN_MAX(unsigned T, unsigned T, unsigned T) \
    __TWINLANE_MIN_MAX(unsigned T, T, unsigned T) __TWINLANE_MIN_MAX(unsigned T, unsigned T, T)
__TWINLANE_BOTH_SIGNS(int) __TWINLANE_BOTH_SIGNS(long) __TWINLANE_BOTH_SIGNS(long long)
#define __TWINLANE_FLOATS(name)                                          \
    inline float name(float a, float b) { return f##name##f(a, b); }     \
    inline double name(double a, double b) { return f##name(a, b); }     \
    inline double name(float a, double b) { return f##name((double)a, b); } \
    inline double name(double a, float b) { return f##name(a, (double)b); } \
    inline unsigned u##name(unsigned a, unsigned b) { return name(a, b); } \
    inline long long ll##name(long long a, long long b) { return name(a, b); } \
    inline __twinlane::u64 ull##name(__twinlane::u64 a, __twinlane::u64 b) { return name(a, b); }
__TWINLANE_FLOATS(min) __TWINLANE_FLOATS(max)

namespace __twinlane {

constexpr double pi = 3.14159265358979323846;

// The argument reduction is exact, so multiples of pi and of half of pi give exact zeros.
inline double sin_pi(double x) {
    double r = remainder(x, 2.0);
    if (fabs(r) > 0.5) r = copysign(1.0, r) - r;
    return r == 0 ? copysign(0.0, x) : sin(pi * r);
}
inline double cos_pi(double x) {
    double r = fabs(remainder(x, 2.0));
    return r < 0.25 ? cos(pi * r) : sin(pi * (0.5 - r));
}

// exp(x * x) * erfc(x). Before erfc underflows, its continued fraction takes over.
inline double scaled_erfc(double x) {
    if (!(x > 10)) {
        double square = x * x;
        return square > 710 ? __builtin_inf() : exp(square) * (1 + fma(x, x, -square)) * erfc(x);
    }
    double tail = x;
    for (int k = 24; k > 0; k--) tail = x + 0.5 * k / tail;
    return 1 / (sqrt(pi) * tail);
}

// Newton's method on erf for |y| <= 0.5.
inline double central_inverse_erf(double y) {
    double x = y;
    for (int i = 0; i < 6; i++) x -= (erf(x) - y) * sqrt(pi) / 2 * exp(x * x);
    return x;
}

// Newton's method on log(erfc), which is concave and so converges from anywhere.
inline double inverse_erfc(double y) {
    if (!(y > 0 && y < 2)) return y == 0 ? __builtin_inf() : y == 2 ? -__builtin_inf() : __builtin_nan("");
    if (y >= 0.5 && y <= 1.5) return central_inverse_erf(1 - y);
    double target = log(y < 1 ? y : 2 - y), x = sqrt(-target);
    for (int i = 0; i < 8; i++) {
        double scaled = scaled_erfc(x);
        x += (log(scaled) - x * x - target) * scaled * sqrt(pi) / 2;
    }
    return y < 1 ? x : -x;
}
inline double inverse_erf(double y) {
    return fabs(y) <= 0.5 ? central_inverse_erf(y) : copysign(inverse_erfc(1 - fabs(y)), y);
}

// The power series of the modified Bessel function, all of whose terms have one sign.
inline double bessel_i(int order, double x) {
    long double term = order ? x / 2 : 1, sum = term;
    for (int k = 1; fabs(double(term)) > fabs(double(sum)) * 1e-19; k++) sum += term *= (long double)x * x / (4.0 * k * (k + order));
    return sum;
}

template <class T> inline double length(int count, const T* parts) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum = hypot(sum, (double)parts[i]);
    return sum;
}

}  // namespace __twinlane

#define __TWINLANE_EXTRA(name, ...)                                  \
    inline double name(double x) { return __VA_ARGS__; }             \
    inline float name##f(float x) { return (float)name((double)x); } \
    inline float name(float x) { return name##f(x); }
__TWINLANE_EXTRA(rsqrt, 1 / sqrt(x))
__TWINLANE_EXTRA(rcbrt, 1 / cbrt(x))
__TWINLANE_EXTRA(sinpi, __twinlane::sin_pi(x))
__TWINLANE_EXTRA(cospi, __twinlane::cos_pi(x))
__TWINLANE_EXTRA(erfinv, __twinlane::inverse_erf(x))
__TWINLANE_EXTRA(erfcinv, __twinlane::inverse_erfc(x))
__TWINLANE_EXTRA(erfcx, __twinlane::scaled_erfc(x))
__TWINLANE_EXTRA(normcdf, double(__builtin_erfcl(-x * 0.707106781186547524401L) / 2))
__TWINLANE_EXTRA(normcdfinv, -1.41421356237309504880 * __twinlane::inverse_erfc(2 * x))
__TWINLANE_EXTRA(cyl_bessel_i0, __twinlane::bessel_i(0, x))
__TWINLANE_EXTRA(cyl_bessel_i1, __twinlane::bessel_i(1, x))

#define __TWINLANE_NORMS(T, f)                                                                      \
    inline void sincospi##f(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }      \
    inline T rhypot##f(T a, T b) { return 1 / hypot((double)a, (double)b); }                        \
    inline T norm##f(int count, const T* parts) { return __twinlane::length(count, parts); }        \
    inline T rnorm##f(int count, const T* parts) { return 1 / __twinlane::length(count, parts); }   \
    inline T norm4d##f(T a, T b, T c, T d) { T parts[] = {a, b, c, d}; return norm##f(4, parts); }  \
    inline T rnorm4d##f(T a, T b, T c, T d) { T parts[] = {a, b, c, d}; return rnorm##f(4, parts); } \
    inline T norm3d##f(T a, T b, T c) { return norm4d##f(a, b, c, 0); }                             \
    inline T rnorm3d##f(T a, T b, T c) { return rnorm4d##f(a, b, c, 0); }                           \
    inline T fdivide##f(T a, T b) { return a / b; }
__TWINLANE_NORMS(double, ) __TWINLANE_NORMS(float, f)
inline void sincospi(float x, float* sine, float* cosine) { sincospif(x, sine, cosine); }

// In the simulator, the fast intrinsics are as exact as the ordinary functions.
#define __TWINLANE_FAST(name) \
    inline float __##name(float x) { return name(x); }
__TWINLANE_FAST(expf) __TWINLANE_FAST(exp10f) __TWINLANE_FAST(logf) __TWINLANE_FAST(log2f) __TWINLANE_FAST(log10f)
__TWINLANE_FAST(sinf) __TWINLANE_FAST(cosf) __TWINLANE_FAST(tanf) __TWINLANE_FAST(tanhf)
inline float __powf(float x, float y) { return x < 0 ? __builtin_nanf("") : powf(x, y); }
inline void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline int __finite(double x) { return __builtin_isfinite(x); }
inline int __finitef(float x) { return __builtin_isfinite(x); }
inline float __fmaf_ieee_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x >= 1 ? 1 : x > 0 ? x : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
