/* A task for a parallel loop over 4 KiB blocks that moves a kernel's bytes and does next to no
 * arithmetic: each output becomes the bitwise or of the inputs. native.py calls it. */
#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { kBlockBytes = 4096, kLineBytes = 64, kAheadBytes = 2048 };

struct traffic {
  const char* from[3];
  char* to[3]; /* aligned to 32 bytes */
  int64_t inputs;
  int64_t outputs;
  int64_t streams;    /* whether stores bypass the cache, where the processor has AVX2 */
  int64_t prefetches; /* whether the inputs are asked for early */
};

typedef uint64_t words __attribute__((vector_size(32)));

/* A macro, since each instruction set needs its own copy. The job is a local, so that the compiler
 * knows that no store changes it. */
#define MOVE_BLOCKS(store)                                                                 \
  for (int64_t line = begin * kBlockBytes; line < end * kBlockBytes; line += kLineBytes) { \
    words low = {0};                                                                       \
    words high = {0};                                                                      \
    _Pragma("GCC unroll 3") for (int i = 0; i < 3; ++i) {                                  \
      if (i >= job.inputs) break;                                                          \
      words in[2];                                                                         \
      memcpy(&in[0], job.from[i] + line, sizeof(words));                                   \
      memcpy(&in[1], job.from[i] + line + sizeof(words), sizeof(words));                   \
      low |= in[0];                                                                        \
      high |= in[1];                                                                       \
      if (job.prefetches) __builtin_prefetch(job.from[i] + line + kAheadBytes);            \
    }                                                                                      \
    _Pragma("GCC unroll 3") for (int i = 0; i < 3; ++i) {                                  \
      if (i >= job.outputs) break;                                                         \
      store((words*)(job.to[i] + line), low);                                              \
      store((words*)(job.to[i] + line) + 1, high);                                         \
    }                                                                                      \
  }

#define STORE(to, value) (*(to) = (value))

#ifdef __x86_64__
#define STREAM(to, value) _mm256_stream_si256((__m256i*)(to), (__m256i)(value))

__attribute__((target("avx2"))) static void move_with_avx2(int64_t begin, int64_t end,
                                                           struct traffic job) {
  if (job.streams) {
    MOVE_BLOCKS(STREAM)
    _mm_sfence();
  } else {
    MOVE_BLOCKS(STORE)
  }
}
#endif

void move_bytes(int64_t begin, int64_t end, const struct traffic* shared) {
  const struct traffic job = *shared;
  if (job.inputs == 0 && !job.streams) {
    for (int64_t i = 0; i < job.outputs; ++i) {
      memset(job.to[i] + begin * kBlockBytes, 0, (end - begin) * kBlockBytes);
    }
    return;
  }
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    move_with_avx2(begin, end, job);
    return;
  }
#endif
  MOVE_BLOCKS(STORE)
}
