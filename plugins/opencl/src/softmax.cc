// The host's side of kernels/softmax.cl.
#include "ops.h"

namespace oar::opencl {
namespace {

enum { kScale, kSign, kZeroMaskedRows };

// Which of the op's operands serve as the kernel's input, output, second input and second output.
using Operands = std::array<int, 4>;

void no_options(const Job& /*job*/, Launch& /*launch*/) {}

void softmax_options(const Job& job, Launch& launch) {
  const auto& options = job.options<oar_softmax_options>();
  launch.set_real(kScale, options.scale);
  launch.set_integer(kZeroMaskedRows, options.masked_rows == OAR_MASKED_ROWS_ZERO ? 1 : 0);
}

void add(std::vector<Op>& ops, const char* name, const char* function, Operands operands,
         void (*set_options)(const Job&, Launch&) = no_options) {
  const Program* source = &program({"rows.cl", "logits.cl", "softmax.cl"}, define("OP", function));
  ops.push_back({name, true, [=](Job& job) {
                   Launch launch = job.prepare(operands);
                   launch.set_real(kScale, 1);
                   launch.set_real(kSign, 1);
                   set_options(job, launch);
                   job.run(*source, launch, Walk::kRows);
                 }});
}

}  // namespace

void add_softmax(std::vector<Op>& ops) {
  constexpr Operands kForward = {0, 1, kNone, kNone};
  constexpr Operands kBackward = {1, 2, 0, kNone};
  add(ops, "softmax", "softmax", {0, 2, 1, kNone}, softmax_options);
  add(ops, "softmax_grad", "softmax_grad", {1, 2, 0, 3}, softmax_options);
  add(ops, "softmin", "softmax", kForward,
      [](const Job&, Launch& launch) { launch.set_real(kSign, -1); });
  add(ops, "softmin_grad", "softmax_grad", kBackward,
      [](const Job&, Launch& launch) { launch.set_real(kScale, -1); });
  add(ops, "log_softmax", "log_softmax", kForward);
  add(ops, "log_softmax_grad", "log_softmax_grad", kBackward);
  add(ops, "logsumexp", "logsumexp", kForward);
  add(ops, "logsumexp_grad", "logsumexp_grad", kBackward);
}

}  // namespace oar::opencl
