#include "backends/reference/glue.h"

#include <algorithm>
#include <cstring>

#include "backends/reference/real.h"

namespace oar::reference {
namespace {

Real get(const Tensor& tensor, int64_t i) { return load_element(tensor.element(i), tensor.dtype); }

void set(const Tensor& tensor, int64_t i, Real value) {
  store_element(tensor.element(i), tensor.dtype, static_cast<double>(value));
}

Real apply(Arithmetic arithmetic, Real a, Real b) {
  switch (arithmetic) {
    case Arithmetic::kAdd: return a + b;
    case Arithmetic::kSubtract: return a - b;
    case Arithmetic::kMultiply: return a * b;
    default: return a / b;
  }
}

class ReferenceGlue final : public Glue {
  void copy(const oar_executor& /*executor*/, const Tensor& from, const Tensor& to) const override {
    for (int64_t i = 0; i < to.size(); ++i) {
      if (from.dtype == to.dtype) {
        std::memcpy(to.element(i), from.element(i), size_of(to.dtype));
      } else {
        set(to, i, get(from, i));
      }
    }
  }

  void combine(const oar_executor& /*executor*/, Arithmetic arithmetic, const Tensor& a,
               const Tensor& b, const Tensor& y) const override {
    for (int64_t i = 0; i < y.size(); ++i) set(y, i, apply(arithmetic, get(a, i), get(b, i)));
  }

  void sum(const oar_executor& /*executor*/, const Tensor& x, std::span<const int64_t> axes,
           double divisor, const Tensor& y) const override {
    Tensor firsts = x;  // the first term of each sum
    Tensor terms = x;   // those of one sum
    Tensor sums = y;
    for (int d = 0; d < x.rank(); ++d) {
      if (std::ranges::binary_search(axes, d)) {
        firsts.shape[d] = sums.shape[d] = 1;
      } else {
        terms.shape[d] = 1;
      }
    }
    for (int64_t i = 0; i < sums.size(); ++i) {
      Real total = 0;
      if (terms.size() > 0) terms.data = firsts.element(i);
      for (int64_t j = 0; j < terms.size(); ++j) total += get(terms, j);
      set(sums, i, total / divisor);
    }
  }
};

class ReferenceMatmul final : public Matmul {
  size_t workspace_bytes(const Tensor& /*a*/, const Tensor& /*b*/,
                         const Tensor& /*y*/) const override {
    return 0;
  }

  void multiply(const oar_executor& /*executor*/, const Tensor& a, const Tensor& b, const Tensor& y,
                Store store, std::byte* /*workspace*/) const override {
    const int64_t depth = b.shape[0];
    const int64_t columns = b.shape[1];
    for (int64_t i = 0; i < y.size(); ++i) {
      Real total = store == Store::kAdd ? get(y, i) : 0;
      for (int64_t k = 0; k < depth; ++k) {
        total += get(a, i / columns * depth + k) * get(b, k * columns + i % columns);
      }
      set(y, i, total);
    }
  }
};

}  // namespace

std::shared_ptr<const Glue> make_glue() { return std::make_shared<ReferenceGlue>(); }
std::shared_ptr<const Matmul> make_matmul() { return std::make_shared<ReferenceMatmul>(); }

}  // namespace oar::reference
