/* Tasks for a parallel loop over the 4 KiB blocks of a copy. native.py calls them. */
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { kBlockBytes = 4096 };

struct copy {
  char* to; /* aligned to 16 bytes */
  const char* from;
  int64_t bytes;
};

static int64_t offset_of(int64_t block, const struct copy* job) {
  return block * kBlockBytes < job->bytes ? block * kBlockBytes : job->bytes;
}

void copy_by_memcpy(int64_t begin, int64_t end, const struct copy* job) {
  const int64_t at = offset_of(begin, job);
  memcpy(job->to + at, job->from + at, offset_of(end, job) - at);
}

/* Stores that bypass the cache, and so need not read the destination first. */
void copy_by_streaming(int64_t begin, int64_t end, const struct copy* job) {
  char* const to = job->to;
  const char* const from = job->from;
  const int64_t stop = offset_of(end, job);
  int64_t at = offset_of(begin, job);
#ifdef __SSE2__
  for (; at + 64 <= stop; at += 64) {
    for (int64_t part = at; part < at + 64; part += 16) {
      _mm_stream_si128((__m128i*)(to + part), _mm_loadu_si128((const __m128i*)(from + part)));
    }
  }
  _mm_sfence();
#endif
  memcpy(to + at, from + at, stop - at);
}
