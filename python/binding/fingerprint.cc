#include "binding/fingerprint.h"

#include <atomic>
#include <cstring>
#include <string_view>

#include "layout/overlap.h"

namespace oar::python {
namespace {

uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (hash ^ hash >> 29 ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

// Adds up hash(part) for each part, so the order of the threads does not matter.
template <class Hash>
uint64_t sum_of(const oar_executor& executor, int64_t parts, const Hash& hash) {
  struct Job {
    const Hash& hash;
    std::atomic<uint64_t> sum;
  } job = {hash, 0};
  const oar_task_fn task = [](int64_t begin, int64_t end, void* argument) {
    Job& own = *static_cast<Job*>(argument);
    for (int64_t part = begin; part < end; ++part) own.sum += own.hash(part);
  };
  executor.parallel_for(executor.self, parts, task, &job);
  return job.sum;
}

}  // namespace

uint64_t sampled_fingerprint(const Tensor& matrix, const oar_executor& executor) {
  constexpr int64_t kPartRows = 4096;
  constexpr int64_t kRowsAhead = 24;
  const int64_t size = size_of(matrix.dtype);
  // A 32-bit division is several times faster on some processors.
  const auto width = static_cast<uint32_t>(std::min<int64_t>(matrix.shape[1], 1 << 30));
  const auto element = [&](int64_t row) {
    const int64_t column = static_cast<uint32_t>(row) % width;
    return matrix.data + (row * matrix.strides[0] + column * matrix.strides[1]) * size;
  };
  return sum_of(executor, ceil_div(matrix.shape[0], kPartRows), [&](int64_t part) {
    const int64_t last = std::min((part + 1) * kPartRows, matrix.shape[0]) - 1;
    uint64_t sum = 0;
    for (int64_t row = part * kPartRows; row <= last; ++row) {
      __builtin_prefetch(element(std::min(row + kRowsAhead, last)));
      uint64_t hash = row;
      for (int64_t byte = 0; byte < size; byte += 2) {
        uint16_t bits = 0;
        std::memcpy(&bits, element(row) + byte, sizeof bits);
        hash = mixed(hash, uint64_t{bits} << 32);
      }
      sum += hash;
    }
    return sum;
  });
}

uint64_t whole_fingerprint(const Tensor& matrix, const oar_executor& executor) {
  constexpr int64_t kPartBytes = 1 << 20;
  const std::span<std::byte> span = bytes_touched(matrix);
  const std::string_view bytes(reinterpret_cast<const char*>(span.data()), span.size());
  return sum_of(executor, ceil_div(std::ssize(bytes), kPartBytes), [&](int64_t part) {
    return mixed(part, std::hash<std::string_view>()(bytes.substr(part * kPartBytes, kPartBytes)));
  });
}

}  // namespace oar::python
