// The head's float32 products are made in TF32 if, and only if, the context allows it.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <oarlock/oarlock.hpp>

#include "emulator/product_counts.h"

namespace oarlock {
namespace {

template <class T>
struct Outcome {
  ProductCounts counts;
  T loss;
};

// The logits are x and 0, for a target of the second class. So the loss is x, if that is large.
template <class T>
Outcome<T> train(T x, oar_dtype dtype, bool allow_tf32) {
  EXPECT_EQ(oar_load_plugin(OAR_EMULATED_PLUGIN), OAR_OK);
  void* plugin = dlopen(OAR_EMULATED_PLUGIN, RTLD_LAZY | RTLD_NOLOAD);
  auto& counts = *static_cast<ProductCounts*>(dlsym(plugin, "oar_emulated_products"));
  counts = {};

  const oar_device device = find_device("cuda-emulated");
  DeviceTensor input(device, dtype, {1, 1});
  DeviceTensor weight(device, dtype, {2, 1});
  DeviceTensor target(device, OAR_I64, {1});
  DeviceTensor loss(device, dtype, {});
  DeviceTensor grad_input(device, dtype, {1, 1});
  DeviceTensor grad_weight(device, dtype, {2, 1});
  input.upload(std::vector<T>{x});
  weight.upload(std::vector<T>{1, 0});
  target.upload(std::vector<int64_t>{1});
  Context context({.allow_tf32 = allow_tf32});
  linear_cross_entropy(context, input, weight, target, loss, {},
                       {.grad_input = grad_input, .grad_linear_weight = grad_weight});
  linear_cross_entropy_grad(context, loss, input, weight, target, grad_input, grad_weight);
  std::vector<T> result(1);
  loss.download(result);
  return {counts, result[0]};
}

constexpr float kBeyondTf32 = 64 + 0x1p-6F;

TEST(Tf32, IsOffByDefault) {
  const auto [counts, loss] = train(kBeyondTf32, OAR_F32, false);
  EXPECT_EQ(counts.tf32_terms, 0);
  EXPECT_EQ(loss, kBeyondTf32);
}

TEST(Tf32, MakesEveryProductOfBothPasses) {
  const auto [counts, loss] = train(kBeyondTf32, OAR_F32, true);
  EXPECT_EQ(counts.terms, 2 * 3 * 2);
  EXPECT_EQ(counts.tf32_terms, counts.terms);
  EXPECT_EQ(loss, 64);
}

TEST(Tf32, LeavesFloat64Alone) {
  const auto [counts, loss] = train<double>(kBeyondTf32, OAR_F64, true);
  EXPECT_EQ(counts.tf32_terms, 0);
  EXPECT_EQ(loss, kBeyondTf32);
}

}  // namespace
}  // namespace oarlock
