// The vector type V that everything is written in. The host defines LANES, IS_F64 and HAS_F64.

// The compiler must not fuse multiplies and adds by itself, or code paths could round differently.
// Formulas call mul_add where they want that.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline))

#if LANES == 4
#define WIDE(name) name##4
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#define STORE_HALVES vstore_half4_rte
#else
#define WIDE(name) name##8
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#define STORE_HALVES vstore_half8_rte
#endif

// K writes a constant that float cannot hold exactly. Mask is the result of a comparison.
#if IS_F64
typedef double real;
typedef long MaskLane;
typedef WIDE(double) V;
typedef WIDE(long) Mask;
#define K(number) (number)
#define as_V WIDE(as_double)
#define as_Mask WIDE(as_long)
#define convert_V WIDE(convert_double)
#define convert_Mask WIDE(convert_long)
#define REAL_OF(number) number.f64
#define kReal kF64
#else
typedef float real;
typedef int MaskLane;
typedef WIDE(float) V;
typedef WIDE(int) Mask;
#define K(number) (number##f)
#define as_V WIDE(as_float)
#define as_Mask WIDE(as_int)
#define convert_V WIDE(convert_float)
#define convert_Mask WIDE(convert_int)
#define REAL_OF(number) number.f32
#define kReal kF32
#endif

typedef WIDE(long) Longs;

#define LANE_NUMBER(i) i
#define kLaneNumbers ((Mask)(EACH_LANE(LANE_NUMBER)))
#define kInfinity ((real)INFINITY)
#define kNaN ((real)NAN)

#define mul_add(a, b, c) fma((V)(a), (V)(b), (V)(c))

INLINE V zero_if(Mask mask, V otherwise) { return mask ? (V)0 : otherwise; }
INLINE V one_if(Mask mask) { return mask ? (V)1 : (V)0; }
INLINE V nan_if(Mask mask, V otherwise) { return mask ? (V)kNaN : otherwise; }

// These two keep a NaN in x, which fmax and fmin would drop.
INLINE V at_least(V x, V bound) { return x < bound ? bound : x; }
INLINE V at_most(V x, V bound) { return x > bound ? bound : x; }

INLINE Mask is_infinite(V x) { return fabs(x) == kInfinity; }

// Returns weight * value, but 0 when the weight is 0 and the value is infinite. A NaN stays NaN.
INLINE V weighted(V weight, V value) {
  return weight * zero_if((weight == 0) & is_infinite(value), value);
}

INLINE bool any_lane(Mask mask) {
#if LANES == 8
  mask.lo |= mask.hi;
#endif
  mask.s01 |= mask.s23;
  return (mask.s0 | mask.s1) != 0;
}

// Kahan's compensated sum, whose error does not grow with the number of terms.
typedef struct {
  V total;
  V excess;
} Sum;

INLINE void add(Sum* sum, V term) {
  const V corrected = term - sum->excess;
  const V total = sum->total + corrected;
  sum->excess = fabs(total) < kInfinity ? (total - sum->total) - corrected : (V)0;
  sum->total = total;
}
