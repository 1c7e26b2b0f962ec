// What CUDA C has built in, as far as congeal's kernels use it, for a C++ compiler.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time

struct Index { unsigned x, y; };
extern "C" {
extern Index threadIdx, blockIdx;
void __syncthreads();
// Waits for the whole warp, and gives what the lane `source` passed.
unsigned long long exchange(unsigned long long bits, int source);
unsigned short float_to_half(float value);
float half_to_float(unsigned short bits);
}

#define MATH(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
MATH(fabs) MATH(floor) MATH(ceil) MATH(trunc) MATH(rint) MATH(sqrt) MATH(erf)
MATH(exp) MATH(expm1) MATH(log) MATH(log1p) MATH(sin) MATH(cos) MATH(tan)
MATH(asin) MATH(acos) MATH(atan) MATH(sinh) MATH(cosh) MATH(tanh) MATH(asinh) MATH(acosh) MATH(atanh)
#define MATH2(name) \
  extern "C" float name##f(float, float) noexcept; extern "C" double name(double, double) noexcept;
MATH2(pow) MATH2(atan2) MATH2(fmod) MATH2(copysign)
extern "C" float fmaf(float, float, float) noexcept;
inline float floor(float x) { return floorf(x); }
inline float fmod(float x, float y) { return fmodf(x, y); }
inline float copysign(float x, float y) { return copysignf(x, y); }

template <class To, class From> inline To same_bits(From from) {
  To to = 0;
  __builtin_memcpy(&to, &from, sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));
  return to;
}
#define __uint_as_float(x) same_bits<float, unsigned>(x)
#define __float_as_uint(x) same_bits<unsigned, float>(x)
#define __longlong_as_double(x) same_bits<double, long long>(x)
#define __double_as_longlong(x) same_bits<long long, double>(x)
#define __fmul_rn(x, y) ((float)(x) * (float)(y))
#define __dmul_rn(x, y) ((double)(x) * (double)(y))
#define __umul64hi(x, y) ((unsigned long long)((unsigned __int128)(x) * (y) >> 64))

template <class T> inline T __shfl_sync(unsigned, T x, int source) {
  return same_bits<T>(exchange(same_bits<unsigned long long>(x), source));
}
template <class T> inline T __shfl_xor_sync(unsigned mask, T x, int by) {
  return __shfl_sync(mask, x, (threadIdx.x % 32) ^ by);
}
template <class T> inline T __shfl_up_sync(unsigned mask, T x, int by) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, x, lane < by ? lane : lane - by);
}
