/* Times a [4, 10] softmax through the C API, its argument checks included.
 *
 * Reads 40 floats from stdin. Prints the median seconds per call, then the 40 results. */
#include <oarlock/oarlock.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kRows = 4, kClasses = 10, kCount = kRows * kClasses };
enum { kBatch = 200, kWarmUps = 100, kSamples = 201 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int ascending(const void* a, const void* b) {
  const double left = *(const double*)a;
  const double right = *(const double*)b;
  return (left > right) - (left < right);
}

static double seconds_per_call(const oar_tensor* x, const oar_tensor* y) {
  const double start = now();
  for (int i = 0; i < kBatch; ++i) {
    if (oar_softmax(NULL, x, NULL, y, NULL) != OAR_OK) {
      fprintf(stderr, "%s\n", oar_last_error());
      exit(EXIT_FAILURE);
    }
  }
  return (now() - start) / kBatch;
}

int main(void) {
  float input[kCount];
  float output[kCount] = {0};
  if (fread(input, sizeof(float), kCount, stdin) != kCount) {
    fprintf(stderr, "expected %d floats on stdin\n", kCount);
    return EXIT_FAILURE;
  }
  const int64_t shape[] = {kRows, kClasses};
  const oar_tensor x = oar_host_tensor(input, OAR_F32, 2, shape);
  const oar_tensor y = oar_host_tensor(output, OAR_F32, 2, shape);

  double samples[kSamples];
  for (int i = 0; i < kWarmUps; ++i) seconds_per_call(&x, &y);
  for (int i = 0; i < kSamples; ++i) samples[i] = seconds_per_call(&x, &y);
  qsort(samples, kSamples, sizeof(double), ascending);

  printf("%.6g\n", samples[kSamples / 2]);
  for (int i = 0; i < kCount; ++i) printf("%.9g\n", output[i]);
  return EXIT_SUCCESS;
}
