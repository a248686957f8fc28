// A result's bits depend on nothing but the call's own values, layout and options.
#include <oarlock/decoding_options.h>

#include <cfenv>
#include <thread>

#include "formulas/decoding/seeds.h"
#include "platform/thread_pool.h"
#include "support.h"

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace oar::test {
namespace {

struct Shape {
  Dims sizes;
  int axis;
};

// Short rows, long rows, many columns and a few interleaved ones.
const std::vector<Shape> kSmall = {
    {{37, 5}, 1}, {{9, 131}, 1}, {{4, 4200}, 1}, {{70, 41}, 0}, {{900, 5}, 0}};
// The same kinds, large enough for several tasks. The last has rows that are split into parts.
const std::vector<Shape> kLarge = {
    {{12000, 7}, 1}, {{9, 9001}, 1}, {{67, 1300}, 0}, {{2100, 16}, 0}};

class Repeatability : public testing::TestWithParam<Device> {
 protected:
  void TearDown() override { set_pool_threads(0); }

  template <class Body>
  static void for_each_case(const std::vector<Shape>& shapes, int draws, Body body) {
    const Registry& registry = builtin_registry();
    const char* device = GetParam().name.c_str();
    const Registry::Table& table = registry.select(device, GetParam().provider.c_str(),
                                                   registry.device_named(device).memory());
    uint64_t seed = 0;
    for (const OpDecl& op : all_ops()) {
      if (!table.supports(op, DType::kF32)) continue;  // a plug-in may lack it
      for (const Shape& shape : shapes) {
        for (int i = 0; i < draws; ++i, ++seed) {
          body(
              op, kFloatTypes[seed % kFloatTypes.size()],
              Case{
                  .shape = shape.sizes, .axis = shape.axis, .values = Values::kWide, .seed = seed});
        }
      }
    }
  }
};

INSTANTIATE_TEST_SUITE_P(On, Repeatability, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

constexpr oar_executor kAllAtOnce = {
    sizeof(oar_executor), nullptr,
    [](void*, int64_t count, oar_task_fn task, void* argument) { task(0, count, argument); }};

constexpr oar_executor kBackwards = {sizeof(oar_executor), nullptr,
                                     [](void*, int64_t count, oar_task_fn task, void* argument) {
                                       for (int64_t i = count; i > 0; --i) task(i - 1, i, argument);
                                     }};

// Rounds upwards and, on x86, flushes subnormals.
class OddFloatMode {
 public:
  OddFloatMode() {
    std::fegetenv(&previous_);
    std::fesetround(FE_UPWARD);
#ifdef __SSE2__
    _mm_setcsr(_mm_getcsr() | kFlushBits);
#endif
  }
  ~OddFloatMode() {
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
#ifdef __SSE2__
    EXPECT_EQ(_mm_getcsr() & (kFlushBits | _MM_ROUND_MASK), kFlushBits | _MM_ROUND_UP);
#endif
    std::fesetenv(&previous_);
  }

 private:
  [[maybe_unused]] static constexpr unsigned kFlushBits = 0x8040;
  std::fenv_t previous_ = {};
};

// A host's threads have modes of their own.
constexpr oar_executor kOddThread = {sizeof(oar_executor), nullptr,
                                     [](void*, int64_t count, oar_task_fn task, void* argument) {
                                       std::thread([&] {
                                         const OddFloatMode mode;
                                         task(0, count, argument);
                                       }).join();
                                     }};

TEST_P(Repeatability, AcrossExecutorsAndThreadCounts) {
  if (GetParam().name == "reference") GTEST_SKIP() << "it runs on the calling thread";
  set_pool_threads(5);
  for_each_case(kLarge, 1, [](const OpDecl& op, DType dtype, const Case& spec) {
    const Problem first = draw(op, dtype, spec);
    run(GetParam(), first, &kAllAtOnce);
    for (const oar_executor* executor :
         std::array<const oar_executor*, 3>{&kBackwards, &kOddThread, nullptr}) {
      const Problem second = twin_of(first);
      run(GetParam(), second, executor);
      EXPECT_TRUE(same_results(first, second));
    }
  });
}

TEST_P(Repeatability, AcrossAlignments) {
  for_each_case(kSmall, 4, [](const OpDecl& op, DType dtype, Case spec) {
    const Problem aligned = draw(op, dtype, spec);
    spec.layout = Layout::kMisaligned;
    const Problem misaligned = draw(op, dtype, spec);
    run(GetParam(), aligned);
    run(GetParam(), misaligned);
    EXPECT_TRUE(same_results(aligned, misaligned));
  });
}

TEST_P(Repeatability, AcrossFloatingPointModes) {
  const auto compare = [](const OpDecl& op, DType dtype, Case spec) {
    if (spec.seed % 3 == 0) spec.values = Values::kEdges;
    const Problem first = draw(op, dtype, spec);
    const Problem second = twin_of(first);
    run(GetParam(), first);
    {
      const OddFloatMode mode;
      run(GetParam(), second);
    }
    EXPECT_TRUE(same_results(first, second));
  };
  for_each_case(kSmall, 4, compare);
  // A long double sum, which on x86 has a mode of its own, shows only in a float64 now and then.
  for_each_case({{{200, 3}, 1}}, 30,
                [&](const OpDecl& op, DType, const Case& spec) { compare(op, DType::kF64, spec); });
}

// Narrows a call on two dimensions to `count` entries along `batch`.
void narrow(Arguments& arguments, int batch, int64_t first, int64_t count) {
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    Tensor& tensor = arguments.tensors[i];
    const Extent extent = arguments.has(i) ? arguments.extent(i) : Extent::kScalar;
    if (extent == Extent::kScalar || extent == Extent::kPerClass) continue;
    int d = batch - (2 - tensor.rank());
    if (extent == Extent::kRowStats) d = 1;
    if (extent == Extent::kPerRow && tensor.rank() == 1) d = 0;
    if (d < 0 || tensor.shape[d] == 1) continue;
    tensor.data += first * tensor.strides[d] * size_of(tensor.dtype);
    tensor.shape[d] = count;
    if (count == 1) tensor.strides[d] = 0;
  }
}

TEST_P(Repeatability, AcrossBatches) {
  for_each_case(kSmall, 4, [](const OpDecl& op, DType dtype, Case spec) {
    if (op.projection >= 0) return;           // its weight's gradient is a sum over the batch
    if (op.name.starts_with("ctc_")) return;  // test_ctc.py splits its batches
    spec.choice = spec.seed % 5 < 3 ? 0 : 3;  // no reduction, and either of two other choices
    if (op.name.starts_with("kl_div")) spec.choice = 0;  // it has a fourth reduction
    if (spec.seed % 3 == 0) spec.values = Values::kEdges;
    Problem whole = draw(op, dtype, spec);
    if (op.name == "prelu_grad") {  // and so is this one's
      whole.operands.back() = nullptr;
      if (whole.operands[op.input_count()] == nullptr) return;
    }
    const Problem in_parts = twin_of(whole);
    run(GetParam(), whole);
    const int batch = 1 - spec.axis;
    for (const auto& [first, end] :
         {std::pair<int64_t, int64_t>{0, 1}, {1, 3}, {3, spec.shape[batch]}}) {
      Arguments part = in_parts.bind();
      narrow(part, batch, first, end - first);
      if (op.name == "sample") {  // a row must keep its random numbers
        auto options = part.options<oar_sample_options>();
        options.seed = decoding::seed_of_row(options.seed, first);
        part.option_values.set(0, options);
      }
      run(GetParam(), part);
    }
    EXPECT_TRUE(same_results(whole, in_parts));
  });
}

}  // namespace
}  // namespace oar::test
