// Today's host runs a plug-in that was built against earlier headers. OARLOCK_PLUGINS names it.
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

}  // namespace
}  // namespace oar::test
