#include "conformance/conformance.h"

#include "conformance/runner/trial.h"

namespace oar::conformance {

std::vector<OpReport> check(const Registry& registry, const Request& request) {
  const char* provider = request.provider.empty() ? nullptr : request.provider.c_str();
  const Registry::Table& table = registry.select(request.device.c_str(), provider,
                                                 registry.device_named(request.device).memory());
  const Target target = {registry, request.device.c_str(), provider};
  const OpDecl* only = request.op.empty() ? nullptr : &find_op(request.op);

  std::vector<OpReport> reports;
  for (const OpDecl& op : all_ops()) {
    if (only != nullptr && &op != only) continue;
    for (const DType dtype : kFloatTypes) {
      OpReport& report =
          reports.emplace_back(OpReport{op.name, dtype, table.supports(op, dtype), 0, 0, {}});
      if (!report.supported) continue;
      report.has_full_bounds = can_check_full_bounds(dtype);
      int64_t index = 0;
      for (const Case& spec : cases_for(op, dtype)) {
        if (!is_sampled(index++, dtype, request.one_in)) continue;
        const Verdict verdict = run_trial(target, op, dtype, spec);
        if (verdict.declined && table.backend().driver != nullptr) {
          ++report.declined;
          continue;
        }
        ++report.cases;
        report.worst = std::max(report.worst, verdict.worst);
        if (!verdict.failure.empty()) report.failures.push_back(verdict.failure);
      }
    }
  }
  return reports;
}

}  // namespace oar::conformance
