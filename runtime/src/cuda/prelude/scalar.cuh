// Element types and scalar functions, with Rust's meanings. No header is needed.

#pragma nv_diag_suppress 177  // No kernel uses all that is declared.

using f32 = float;
using f64 = double;
using u8 = unsigned char;
using i32 = int;
using i64 = long long;
using u32 = unsigned;
using u64 = unsigned long long;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

#define OP_INLINE __device__ __forceinline__

namespace op {

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_float = same<T, f32> || same<T, f64>;

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::Type;

// The type that a stored type is computed in.
template <class S> using Computed = Either<same<S, f16> || same<S, bf16>, f32, S>;
// An unsigned type that holds the bits of T, and whose arithmetic wraps.
template <class T> using Bits = Either<sizeof(T) == 8, u64, u32>;

template <class S> OP_INLINE Computed<S> from_bits(Bits<S> bits) {
  if constexpr (same<S, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"((unsigned short)bits));
    return wide;
  } else if constexpr (same<S, bf16>) return __uint_as_float(bits << 16);
  else if constexpr (same<S, f32>) return __uint_as_float(bits);
  else if constexpr (same<S, f64>) return __longlong_as_double(bits);
  else return S(bits);
}

// Rounds to the nearest, ties to even.
template <class S> OP_INLINE Bits<S> to_bits(Computed<S> value) {
  if constexpr (same<S, f16>) {
    unsigned short narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    return narrow;
  } else if constexpr (same<S, bf16>) {
#if __CUDA_ARCH__ >= 800
    unsigned short narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    return narrow;
#else
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  } else if constexpr (same<S, f32>) return __float_as_uint(value);
  else if constexpr (same<S, f64>) return __double_as_longlong(value);
  else return value;
}

template <class T> OP_INLINE T max_finite() {
  if constexpr (same<T, f32>) return 3.4028234663852886e38f;
  else if constexpr (same<T, f64>) return 1.7976931348623157e308;
  else if constexpr (sizeof(T) == 1) return T(255);
  else return T(~Bits<T>(0) >> 1);
}
template <class T> OP_INLINE T min_finite() {
  if constexpr (sizeof(T) == 1) return T(0);
  else return is_float<T> ? -max_finite<T>() : -max_finite<T>() - 1;
}
template <class T> OP_INLINE T greatest() {
  if constexpr (is_float<T>) return __uint_as_float(0x7f800000);
  else return max_finite<T>();
}
template <class T> OP_INLINE T least() {
  if constexpr (is_float<T>) return -greatest<T>();
  else return min_finite<T>();
}
template <class T> OP_INLINE T nan() {
  if constexpr (is_float<T>) return __uint_as_float(0x7fc00000);
  else return T(0);
}
template <class T> OP_INLINE T epsilon() {
  return same<T, f32> ? T(0x1p-23) : same<T, f64> ? T(0x1p-52) : T(1);
}
template <class T> OP_INLINE T min_positive() {
  return same<T, f32> ? T(0x1p-126) : same<T, f64> ? T(0x1p-1022) : T(1);
}

// Rust's `as`: floats saturate into integers, and NaN gives 0.
template <class To, class From> OP_INLINE To cast(From x) {
  if constexpr (!is_float<From> || is_float<To> || same<To, bool>) return To(x);
  else if (x != x) return 0;
  else if constexpr (same<To, i64>) return same<From, f32> ? __float2ll_rz(x) : __double2ll_rz(x);
  else {
    const i32 whole = same<From, f32> ? __float2int_rz(x) : __double2int_rz(x);
    return same<To, u8> ? ::min(::max(whole, 0), 255) : whole;
  }
}

// A scalar parameter, which the host passes as an f64 or an i64.
template <class T> OP_INLINE T scalar(u64 word) {
  if constexpr (is_float<T>) return T(from_bits<f64>(word));
  else return T(i64(word));
}

template <class T> using Wrapping = Either<is_float<T>, T, Bits<T>>;
template <class T> OP_INLINE T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> OP_INLINE T sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> OP_INLINE T mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> OP_INLINE T neg(T a) { return T(-Wrapping<T>(a)); }

// An integer divisor of 0 has been refused by a check, or its result goes unused.
template <class T> OP_INLINE T div(T a, T b) {
  if constexpr (is_float<T>) return a / b;
  else if (b == T(0)) return T(0);
  else return sizeof(T) > 1 && b == T(-1) ? neg(a) : T(a / b);
}
template <class T> OP_INLINE T rem(T a, T b) {
  if constexpr (same<T, f32>) return fmodf(a, b);
  else if constexpr (same<T, f64>) return fmod(a, b);
  else return sub(a, mul(div(a, b), b));
}

template <class T> OP_INLINE T bit_and(T a, T b) { return T(a & b); }
template <class T> OP_INLINE T bit_or(T a, T b) { return T(a | b); }
template <class T> OP_INLINE T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> OP_INLINE T bit_not(T a) { return same<T, bool> ? T(!a) : T(~a); }
template <class T> OP_INLINE T shl(T a, T n) { return T(Bits<T>(a) << (n & (8 * sizeof(T) - 1))); }
template <class T> OP_INLINE T shr(T a, T n) { return T(a >> (n & (8 * sizeof(T) - 1))); }

// Both give NaN if either operand is, and neither depends on the order of its operands.
#define OP_EXTREMUM(name, beats)                                                \
  template <class T> OP_INLINE T name(T a, T b) {                               \
    if constexpr (same<T, f32> && __CUDA_ARCH__ >= 800) {                       \
      f32 result;                                                               \
      asm(#name ".NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));        \
      return result;                                                            \
    } else if constexpr (is_float<T>) return a != a || b != b ? a + b : f##name(a, b); \
    else return a beats b ? a : b;                                              \
  }
OP_EXTREMUM(max, >)
OP_EXTREMUM(min, <)

#define OP_MATH_1(name, function)                                               \
  template <class T> OP_INLINE T name(T x) {                                    \
    if constexpr (same<T, f32>) return ::function##f(x);                        \
    else return T(::function(f64(x)));                                          \
  }
#define OP_MATH_2(name, function)                                               \
  template <class T> OP_INLINE T name(T x, T y) {                               \
    if constexpr (same<T, f32>) return ::function##f(x, y);                     \
    else return T(::function(f64(x), f64(y)));                                  \
  }
OP_MATH_1(sqrt, sqrt) OP_MATH_1(cbrt, cbrt) OP_MATH_1(floor, floor) OP_MATH_1(ceil, ceil)
OP_MATH_1(round, round) OP_MATH_1(round_ties_even, rint) OP_MATH_1(trunc, trunc)
OP_MATH_1(exp, exp) OP_MATH_1(exp2, exp2) OP_MATH_1(exp_m1, expm1) OP_MATH_1(ln, log)
OP_MATH_1(log2, log2) OP_MATH_1(log10, log10) OP_MATH_1(ln_1p, log1p) OP_MATH_1(sin, sin)
OP_MATH_1(cos, cos) OP_MATH_1(tan, tan) OP_MATH_1(asin, asin) OP_MATH_1(acos, acos)
OP_MATH_1(atan, atan) OP_MATH_1(sinh, sinh) OP_MATH_1(cosh, cosh) OP_MATH_1(tanh, tanh)
OP_MATH_1(erf, erf) OP_MATH_1(erfc, erfc) OP_MATH_1(magnitude, fabs)
OP_MATH_2(powf, pow) OP_MATH_2(atan2, atan2) OP_MATH_2(hypot, hypot) OP_MATH_2(copysign, copysign)

template <class T> OP_INLINE T abs(T x) {
  if constexpr (is_float<T>) return magnitude(x);
  else return x < T(0) ? neg(x) : x;
}
template <class T> OP_INLINE T signum(T x) {
  if constexpr (is_float<T>) return x != x ? x : copysign(T(1), x);
  else return T((x > T(0)) - (x < T(0)));
}
template <class T> OP_INLINE T mul_add(T a, T b, T c) {
  if constexpr (is_float<T>) return fma(a, b, c);
  else return add(mul(a, b), c);
}
template <class T> OP_INLINE T div_euclid(T a, T b) {
  T quotient = div(a, b);
  if constexpr (is_float<T>) quotient = trunc(quotient);
  return rem(a, b) < T(0) ? add(quotient, b > T(0) ? T(-1) : T(1)) : quotient;
}
template <class T> OP_INLINE T rem_euclid(T a, T b) {
  const T rest = rem(a, b);
  return rest < T(0) ? add(rest, abs(b)) : rest;
}
template <class T> OP_INLINE T mul_or_zero(T a, T b) { return a == T(0) ? T(0) : mul(a, b); }
template <class T> OP_INLINE T div_or_zero(T a, T b) { return a == T(0) ? T(0) : div(a, b); }
template <class T> OP_INLINE bool is_nan(T x) { return x != x; }
template <class T> OP_INLINE bool is_finite(T x) { return !is_float<T> || abs(x) < greatest<T>(); }
template <class T> OP_INLINE T recip(T x) { return div(T(1), x); }
template <class T> OP_INLINE T rsqrt(T x) { return recip(sqrt(x)); }
template <class T> OP_INLINE T sigmoid(T x) {
  const T small = exp(neg(abs(x)));
  return (x < T(0) ? small : T(1)) / (T(1) + small);
}
template <class T> OP_INLINE T softplus(T x) { return max(x, T(0)) + ln_1p(exp(neg(abs(x)))); }

// For sums in fixed point, which integers never take.
template <class T> OP_INLINE i32 exponent(T x) {
  if constexpr (!is_float<T>) return 0;
  else return x == T(0) || !is_finite(x) ? 0 : 1101 + (same<T, f32> ? ilogbf(x) : ilogb(f64(x)));
}
template <class T> OP_INLINE T scale(i32 n, T x) {
  return same<T, f32> ? T(ldexpf(x, n)) : T(ldexp(f64(x), n));
}

// Threefry-2x32 with 13 rounds, bit for bit as on the CPU.
OP_INLINE f32 uniform(i64 seed, i64 counter) {
  const u32 low = u32(seed), high = u32(seed >> 32);
  const u32 key[3] = {low, high, low ^ high ^ 0x1BD11BDA};
  const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  u32 a = u32(counter) + key[0], b = u32(counter >> 32) + key[1];
#pragma unroll
  for (int round = 0; round < 13; ++round) {
    a += b;
    b = (b << rotations[round % 8] | b >> (32 - rotations[round % 8])) ^ a;
    if (round % 4 == 3) {
      const int n = round / 4 + 1;
      a += key[n % 3];
      b += key[(n + 1) % 3] + n;
    }
  }
  return f32(a >> 8) * 0x1p-24f;
}

struct Sum {
  template <class T> static OP_INLINE T identity() { return T(0); }
  template <class T> OP_INLINE T operator()(T a, T b) const { return add(a, b); }
};
struct Prod {
  template <class T> static OP_INLINE T identity() { return T(1); }
  template <class T> OP_INLINE T operator()(T a, T b) const { return mul(a, b); }
};
struct Max {
  template <class T> static OP_INLINE T identity() { return least<T>(); }
  template <class T> OP_INLINE T operator()(T a, T b) const { return max(a, b); }
};
struct Min {
  template <class T> static OP_INLINE T identity() { return greatest<T>(); }
  template <class T> OP_INLINE T operator()(T a, T b) const { return min(a, b); }
};

}  // namespace op
