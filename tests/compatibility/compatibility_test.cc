// Today's host runs a plug-in that was built against earlier headers. OARLOCK_PLUGINS names it.
#include <oarlock/plugin.h>

#include <map>

#include "../plugin/errors.h"
#include "api/builtin.h"
#include "conformance/conformance.h"

namespace oar::test {
namespace {

TEST(FrozenPlugin, Conforms) {
  int64_t cases = 0;
  for (const auto& report :
       conformance::check(builtin_registry(), {"frozen:1", "", "hinge_loss"})) {
    EXPECT_EQ(report.supported, report.dtype == DType::kF32);
    EXPECT_TRUE(report.failures.empty()) << report.failures.front();
    cases += report.cases;
  }
  EXPECT_GT(cases, 100);
}

TEST(FrozenPlugin, ReportsFaultsAndReasons) {
  const oar_device device = oarlock::find_device("frozen");
  oarlock::Context context;
  oarlock::DeviceTensor x(device, OAR_F32, {3});
  const oarlock::DeviceTensor loss(device, OAR_F32, {});
  x.upload(std::vector<float>{0, 1, 2.5});
  EXPECT_TRUE(fails_with("target: expected 0 or 1, got 2.5 at offset 2", [&] {
    oarlock::hinge_loss(context, x, x, loss);
    oarlock::synchronize(device);
  }));
  EXPECT_TRUE(fails_with("expected a float32 target", [&] {
    oarlock::hinge_loss(context, x, oarlock::DeviceTensor(device, OAR_I32, {3}), loss);
  }));
}

// The host refuses an option to an earlier plug-in only if its declaration has `appended_in`.
TEST(FrozenPlugin, OptionsThatCameLaterAreDeclaredSo) {
  // How many options each op had in ABI 1.0. A gradient op has its forward op's.
  // clang-format off
  const std::map<std::string, int> released = {
      {"gelu", 1}, {"leaky_relu", 1}, {"elu", 1}, {"celu", 1}, {"selu", 2}, {"softplus", 2},
      {"hardtanh", 2}, {"hardsigmoid", 2}, {"hardshrink", 1}, {"softshrink", 2}, {"threshold", 2},
      {"glu", 1}, {"geglu", 1}, {"softmax", 3}, {"softmin", 1}, {"log_softmax", 1},
      {"logsumexp", 2}, {"cross_entropy", 8}, {"binary_cross_entropy", 1},
      {"binary_cross_entropy_with_logits", 2}, {"sigmoid_focal_loss", 3}, {"log_loss", 2},
      {"mse_loss", 1}, {"l1_loss", 1}, {"smooth_l1_loss", 2}, {"huber_loss", 2},
      {"hinge_loss", 1}, {"soft_margin_loss", 1}, {"hinge_embedding_loss", 2},
      {"margin_ranking_loss", 2}, {"kl_div", 2}, {"poisson_nll_loss", 4},
      {"gaussian_nll_loss", 3}, {"nll_loss", 4}, {"multi_margin_loss", 4},
      {"multilabel_soft_margin_loss", 2}, {"linear_cross_entropy", 10}, {"token_scores", 4},
      {"linear_kl_div", 3}, {"shard_stats", 9}, {"merge_shard_stats", 4}, {"shard_backward", 9}};
  // clang-format on
  for (const auto& [name, count] : released) {
    const std::vector<OptionDecl>& fields = find_op(name).options.fields();
    ASSERT_GE(std::ssize(fields), count) << name;
    for (int i = 0; i < std::ssize(fields); ++i) {
      EXPECT_EQ(fields[i].appended_in > 0, i >= count) << name << ": " << fields[i].name;
      EXPECT_LE(fields[i].appended_in, OAR_PLUGIN_ABI_MINOR) << name << ": " << fields[i].name;
    }
  }
}

}  // namespace
}  // namespace oar::test
