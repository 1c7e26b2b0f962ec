"""The CUDA C that every file of kernels starts with. It needs no header."""

PRELUDE = r"""
typedef long long i64;
typedef unsigned long long u64;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
#define HELPER static __device__ __forceinline__
#define WARP 0xffffffffu

#ifdef __CUDACC__
HELPER float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
HELPER unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

HELPER float widen(f16 x) { return half_to_float(x.bits); }
HELPER float widen(bf16 x) { return __uint_as_float((unsigned)x.bits << 16); }
HELPER f16 to_f16(float x) { return f16{float_to_half(x)}; }
HELPER bf16 to_bf16(float x) {
  const unsigned bits = __float_as_uint(x);
  return bf16{(unsigned short)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

// From double to float in the one way after which rounding again is still correct.
HELPER float round_to_odd(double x) {
  const float close = (float)x;
  const double size = fabs(x), back = fabs((double)close);
  return __uint_as_float((__float_as_uint(close) - (back > size)) | (back < size || back > size));
}

// Up to 16 bytes that move in one instruction if they are whole and aligned.
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };

template <int N, class T> HELPER Pack<T, N> load_pack(const T* from, int count) {
  Pack<T, N> pack = {};
  if (count == N && (u64)from % sizeof(pack) == 0) {
    pack = *(const Pack<T, N>*)from;
  } else {
    #pragma unroll
    for (int i = 0; i < N; ++i) if (i < count) pack.at[i] = from[i];
  }
  return pack;
}

template <class T, int N> HELPER void store_pack(T* to, int count, const Pack<T, N>& pack) {
  if (count == N && (u64)to % sizeof(pack) == 0) {
    *(Pack<T, N>*)to = pack;
  } else {
    #pragma unroll
    for (int i = 0; i < N; ++i) if (i < count) to[i] = pack.at[i];
  }
}

// NaN wins.
template <class T> HELPER T larger(T x, T y) { return x != x || x > y ? x : y; }
template <class T> HELPER T smaller(T x, T y) { return x != x || x < y ? x : y; }

// Toward zero, saturating, and with 0 for NaN. `limit` is one more than `high`.
template <class T, class F> HELPER T saturate(F x, T low, T high, F limit) {
  return x != x ? (T)0 : x >= limit ? high : x <= (F)low ? low : (T)x;
}

// Division rounds down, as in Python. An integer divided by zero gives 0.
HELPER i64 floor_divide(i64 x, i64 y) {
  if (y == 0 || y == -1) return y ? (i64)(0 - (u64)x) : 0;
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}
HELPER i64 floor_remainder(i64 x, i64 y) {
  const i64 rest = y == 0 || y == -1 ? 0 : x % y;
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}
template <class F> HELPER F floor_divide(F x, F y) {
  if (y == 0) return x / y;
  const F rest = fmod(x, y);
  const F close = (x - rest) / y - (F)(rest != 0 && (rest < 0) != (y < 0)), whole = floor(close);
  return close == 0 ? copysign((F)0, x / y) : close - whole > (F)0.5 ? whole + 1 : whole;
}
template <class F> HELPER F floor_remainder(F x, F y) {
  const F rest = fmod(x, y);
  return rest == 0 ? copysign(rest, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

HELPER i64 integer_power(i64 x, i64 y) {
  if (y < 0 && x != 1 && x != -1) return 0;
  u64 result = 1, base = x;
  for (u64 left = y < 0 ? y & 1 : y; left; left >>= 1, base *= base) if (left & 1) result *= base;
  return result;
}
""".lstrip()
