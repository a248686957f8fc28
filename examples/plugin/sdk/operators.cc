#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <optional>

#include "chip.h"

using acme::bytes_of;
using acme::enqueue;
using acme::guarded;

namespace {

double from_f16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double size = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

uint16_t to_f16(double value) {
  if (std::isnan(value)) return 0x7e00;
  const double size = std::min(std::abs(value), 65536.0);  // which has infinity's bits
  const int exponent = std::ilogb(std::max(size, 0x1p-14));
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return static_cast<uint16_t>((std::signbit(value) ? 0x8000 : 0) + ((exponent + 14) << 10) +
                               steps);
}

// An absent array reads as 1, and drops what is written to it.
class Array {
 public:
  Array(acme_array array, int64_t count) : is_f16_(array.type == ACME_F16) {
    if (array.buffer != nullptr) bytes_ = bytes_of(*array.buffer, array.offset, count * step());
  }

  double get(int64_t i) const {
    if (!bytes_) return 1;
    return is_f16_ ? from_f16(load<uint16_t>(i)) : load<float>(i);
  }

  void set(int64_t i, double value) const {
    if (!bytes_) return;
    is_f16_ ? store(i, to_f16(value)) : store(i, static_cast<float>(value));
  }

 private:
  int64_t step() const { return is_f16_ ? 2 : 4; }

  template <class T>
  T load(int64_t i) const {
    T value;
    std::memcpy(&value, bytes_.get() + i * step(), sizeof value);
    return value;
  }

  template <class T>
  void store(int64_t i, T value) const {
    std::memcpy(bytes_.get() + i * step(), &value, sizeof value);
  }

  bool is_f16_;
  std::shared_ptr<std::byte> bytes_;
};

// The first element of a strided array, once all of them are known to be in its buffer.
std::shared_ptr<std::byte> first_element(acme_array array, const std::vector<int64_t>& shape,
                                         const int64_t* strides, int64_t element_bytes) {
  int64_t before = 0;
  int64_t after = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    (strides[d] < 0 ? before : after) += (shape[d] - 1) * std::abs(strides[d]) * element_bytes;
  }
  auto all = bytes_of(*array.buffer, array.offset - before, before + element_bytes + after);
  return {all, all.get() + before};
}

double activate(acme_activation_kind kind, double x) {
  if (kind == ACME_RELU) return x < 0 ? 0 : x;
  return kind == ACME_TANH ? std::tanh(x) : 1 / (1 + std::exp(-x));
}

std::mutex error_mutex;
std::optional<acme_range_error> first_error;

struct BceTerms {
  double loss;
  double grad_x;
  double grad_target;
};

class Bce {
 public:
  explicit Bce(const acme_bce& bce)
      : count(bce.count),
        is_reduced(bce.reduction != ACME_REDUCE_NONE),
        divisor(bce.reduction == ACME_REDUCE_MEAN ? static_cast<double>(count) : 1),
        x_(bce.x, count),
        target_(bce.target, count),
        weight_(bce.weight, count),
        tag_(bce.tag) {}

  int64_t count;
  bool is_reduced;
  double divisor;

  BceTerms operator[](int64_t i) const {
    const double x = x_.get(i);
    const double y = target_.get(i);
    if (!is_probability(x, 0, i) || !is_probability(y, 1, i)) return {NAN, NAN, NAN};
    // std::max keeps a NaN in its first argument.
    const double log_yes = std::max(std::log(x), -100.0);
    const double log_no = std::max(std::log1p(-x), -100.0);
    const double w = weight_.get(i);
    return {-w * (y * log_yes + (1 - y) * log_no), w * (x - y) / std::max(x * (1 - x), 1e-12),
            w * (log_no - log_yes)};
  }

 private:
  bool is_probability(double value, int in_target, int64_t i) const {
    if (std::isnan(value) || (value >= 0 && value <= 1)) return true;
    const std::scoped_lock lock(error_mutex);
    if (!first_error) first_error = {tag_, in_target, i, value};
    return false;
  }

  Array x_;
  Array target_;
  Array weight_;
  int32_t tag_;
};

}  // namespace

acme_status acme_copy_strided(acme_stream* stream, int rank, const int64_t* shape,
                              int element_bytes, acme_array from, const int64_t* from_strides,
                              acme_array to, const int64_t* to_strides) {
  return guarded([&] {
    const std::vector<int64_t> sizes(shape, shape + rank);
    enqueue(stream, [=, source = first_element(from, sizes, from_strides, element_bytes),
                     target = first_element(to, sizes, to_strides, element_bytes),
                     source_steps = std::vector(from_strides, from_strides + rank),
                     target_steps = std::vector(to_strides, to_strides + rank)] {
      int64_t count = 1;
      for (const int64_t size : sizes) count *= size;
      for (int64_t i = 0; i < count; ++i) {
        int64_t read = 0;
        int64_t written = 0;
        for (int64_t d = rank - 1, rest = i; d >= 0; rest /= sizes[d--]) {
          read += rest % sizes[d] * source_steps[d] * element_bytes;
          written += rest % sizes[d] * target_steps[d] * element_bytes;
        }
        std::memcpy(target.get() + written, source.get() + read, element_bytes);
      }
    });
  });
}

acme_status acme_activation(acme_stream* stream, acme_activation_kind kind, int64_t count,
                            acme_array x, acme_array y) {
  return guarded([&] {
    enqueue(stream, [=, input = Array(x, count), output = Array(y, count)] {
      for (int64_t i = 0; i < count; ++i) output.set(i, activate(kind, input.get(i)));
    });
  });
}

size_t acme_bce_forward_workspace(const acme_bce* bce) {
  return bce->reduction == ACME_REDUCE_NONE ? 0 : bce->count * sizeof(float);
}

// A reduction takes two launches, with the elements' losses in the workspace between them.
acme_status acme_bce_forward(acme_stream* stream, const acme_bce* bce, acme_array workspace,
                             acme_array loss) {
  return guarded([&] {
    const Bce terms(*bce);
    workspace.type = ACME_F32;
    const Array each(terms.is_reduced ? workspace : loss, terms.count);
    const Array total(loss, terms.is_reduced ? 1 : 0);
    enqueue(stream, [=] {
      for (int64_t i = 0; i < terms.count; ++i) each.set(i, terms[i].loss);
    });
    if (!terms.is_reduced) return;
    enqueue(stream, [=] {
      double sum = 0;
      for (int64_t i = 0; i < terms.count; ++i) sum += each.get(i);
      total.set(0, sum / terms.divisor);
    });
  });
}

acme_status acme_bce_backward(acme_stream* stream, const acme_bce* bce, acme_array upstream,
                              acme_array grad_x, acme_array grad_target) {
  return guarded([&] {
    const Bce terms(*bce);
    enqueue(stream,
            [=, factors = Array(upstream, terms.is_reduced ? 1 : terms.count),
             for_x = Array(grad_x, terms.count), for_target = Array(grad_target, terms.count)] {
              for (int64_t i = 0; i < terms.count; ++i) {
                const BceTerms term = terms[i];
                const double factor = factors.get(terms.is_reduced ? 0 : i) / terms.divisor;
                for_x.set(i, factor * term.grad_x);
                for_target.set(i, factor * term.grad_target);
              }
            });
  });
}

int acme_poll_range_error(acme_range_error* error) {
  const std::scoped_lock lock(error_mutex);
  if (!first_error) return 0;
  *error = *first_error;
  first_error.reset();
  return 1;
}
