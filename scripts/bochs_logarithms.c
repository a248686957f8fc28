/* Preloaded under Bochs, whose x87 logarithm is off by up to 2.5e-16. That would spoil the
 * reference's float64 results. Its exponential is accurate, so one Newton step repairs it. */
#include <math.h>

static long double log1p_near_zero(long double x) {
  if (x == 0) return x;
  const long double guess = log1p((double)x);
  return guess + (x - expm1l(guess)) / (1 + x);
}

long double logl(long double x) {
  if (!(x > 0)) return x == 0 ? -INFINITY : NAN;
  if (isinf(x)) return x;
  int exponent = 0;
  const long double fraction = frexpl(x, &exponent);
  const int doubles = fraction < 0.75L;
  return (exponent - doubles) * 0.693147180559945309417232L +
         log1p_near_zero((1 + doubles) * fraction - 1);
}

long double log1pl(long double x) { return fabsl(x) < 0.5L ? log1p_near_zero(x) : logl(1 + x); }
