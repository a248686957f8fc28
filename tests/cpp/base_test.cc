// Conversions to and from the 16-bit types, which the reference and the checker both rest on.
#include <bit>
#include <cmath>

#include "backends/reference/call.h"
#include "support.h"

namespace oar::test {
namespace {

double decode(DType dtype, int bits) {
  const auto element = static_cast<uint16_t>(bits);
  return load_element(&element, dtype);
}

int encode(DType dtype, double value) {
  uint16_t element = 0;
  store_element(&element, dtype, value);
  return element;
}

TEST(DTypes, KnownEncodings) {
  EXPECT_EQ(decode(DType::kF16, 0x3C00), 1);
  EXPECT_EQ(decode(DType::kF16, 0x0001), 0x1p-24);
  EXPECT_EQ(decode(DType::kF16, 0xFBFF), -65504);
  EXPECT_EQ(decode(DType::kF16, 0x7C00), kInf);
  EXPECT_TRUE(std::isnan(decode(DType::kF16, 0x7C01)));
  EXPECT_EQ(encode(DType::kF16, 65519.99), 0x7BFF);
  EXPECT_EQ(encode(DType::kF16, 65520), 0x7C00);
  EXPECT_EQ(encode(DType::kF16, -1e300), 0xFC00);
  EXPECT_EQ(encode(DType::kF16, -1e-300), 0x8000);
  EXPECT_TRUE(std::isnan(rounded_to(DType::kF16, kNan)));
  EXPECT_TRUE(std::isnan(rounded_to(DType::kBF16, kNan)));
}

TEST(DTypes, BFloat16IsTheTopHalfOfFloat32) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    ASSERT_TRUE(same_bits(decode(DType::kBF16, bits), std::bit_cast<float>(bits << 16))) << bits;
  }
}

TEST(DTypes, EveryMidpointRoundsToEvenAndItsNeighboursToNearest) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    for (int bits = 0; std::isfinite(decode(dtype, bits + 1)); ++bits) {
      const double midpoint = (decode(dtype, bits) + decode(dtype, bits + 1)) / 2;
      ASSERT_EQ(encode(dtype, -decode(dtype, bits)), bits | 0x8000);
      ASSERT_EQ(encode(dtype, midpoint), bits + bits % 2);
      ASSERT_EQ(encode(dtype, std::nextafter(midpoint, 0)), bits);
      ASSERT_EQ(encode(dtype, std::nextafter(midpoint, kInf)), bits + 1);
    }
  }
}

TEST(Reference, RoundsOnce) {
  const Problem problem = draw(find_op("relu"), DType::kF32, {.shape = {1}});
  const Arguments arguments = problem.bind();
  // As a double, this would be a tie, and then round down.
  reference::Call(arguments).set(1, 0, 1 + 0x1p-24L + 0x1p-60L);
  EXPECT_EQ(problem.operands[1]->get(0), 1 + 0x1p-23);
}

// From mpmath, with 40 digits.
TEST(Reference, IsRightToTheLastPlaceOfFloat64InTheTails) {
  const auto at = [](std::string_view op, double x) {
    const Problem problem = draw(find_op(op), DType::kF64, {.shape = {1}, .plain = true});
    problem.operands[0]->set(0, x);
    problem.run_reference(builtin_registry());
    return problem.operands[1]->get(0);
  };
  EXPECT_EQ(at("gelu", -7.5), -2.393168754683172e-13);
  EXPECT_EQ(at("gelu", -20.25), -3.596804726522879e-90);
  EXPECT_EQ(at("gelu", -33.125), -2.149374572197037e-239);
  EXPECT_EQ(at("gelu", -37), -2.1184613523340935e-298);
  EXPECT_EQ(at("sigmoid", -700), 9.85967654375977e-305);
  EXPECT_EQ(at("silu", -710), -3.1781632202293424e-306);
}

}  // namespace
}  // namespace oar::test
