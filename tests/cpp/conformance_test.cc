#include "conformance/conformance.h"

#include <cmath>

#include "backends/reference/backend.h"
#include "backends/reference/real.h"
#include "base/error.h"
#include "conformance/runner/trial.h"
#include "support.h"

namespace oar::test {
namespace {

using conformance::check;
using conformance::OpReport;

struct Subject {
  Device device;
  std::string op;

  friend std::ostream& operator<<(std::ostream& out, const Subject& subject) {
    return out << subject.device << '_' << subject.op;
  }
};

std::vector<Subject> all_subjects() {
  std::vector<Subject> subjects;
  for (const Device& device : all_devices()) {
    for (const OpDecl& op : all_ops()) subjects.push_back({device, op.name});
  }
  return subjects;
}

class Conformance : public testing::TestWithParam<Subject> {};

INSTANTIATE_TEST_SUITE_P(On, Conformance, testing::ValuesIn(all_subjects()),
                         testing::PrintToStringParamName());

TEST_P(Conformance, Holds) {
  const auto& [device, op] = GetParam();
  const std::vector<OpReport> reports =
      check(builtin_registry(), {device.name, device.provider, op, one_in()});
  EXPECT_EQ(reports.size(), kFloatTypes.size());
  for (const OpReport& report : reports) {
    EXPECT_TRUE(report.supported) << name_of(report.dtype);
    EXPECT_GE(report.cases, 201 / one_in());
    EXPECT_TRUE(report.failures.empty())
        << report.failures.size() << " cases failed, first " << report.failures.front();
  }
}

// A device whose one float32 kernel is the reference's, followed by a fault.
using Fault = oar_status (*)(const KernelCall&);

oar_status run_reference(const KernelCall& call) {
  return builtin_registry()
      .select("reference", nullptr, {OAR_DEVICE_CPU, 0})
      .find(call.arguments.op, DType::kF32, LoopShape::kStrided)
      ->run(call);
}

Registry registry_with(std::string_view op, Fault kernel) {
  const Kernel only = {op, DType::kF32, LoopShape::kStrided, kernel,
                       [](const Arguments&) -> size_t { return 64; }};
  return Registry({{"faulty", "", OAR_DEVICE_CPU, {{"only", {only}}}}, reference::backend()});
}

// Whether this many cases fail with `message`.
testing::AssertionResult caught(std::string_view name, std::string_view message, Fault kernel,
                                int times = 1) {
  const Registry registry = registry_with(name, kernel);
  const OpDecl& op = find_op(name);
  int count = 0;
  std::string last = "none";
  for (const Case& spec : conformance::cases_for(op, DType::kF32)) {
    const std::string failure =
        conformance::run_trial({registry, "faulty", nullptr}, op, DType::kF32, spec).failure;
    if (failure.find(message) != std::string::npos) ++count;
    if (count == times) return testing::AssertionSuccess();
    if (!failure.empty()) last = failure;
  }
  return testing::AssertionFailure() << "caught " << count << " times; last failure: " << last;
}

// Runs the reference, then passes each element of an output through `change`.
template <class Change>
oar_status altered(const KernelCall& call, std::string_view output, Change change) {
  run_reference(call);
  const int operand = call.arguments.op.find_operand(output);
  const Tensor& tensor = call.arguments[operand];
  for (int64_t i = 0; call.arguments.has(operand) && i < tensor.size(); ++i) {
    std::byte* element = tensor.element(i);
    const double value = load_element(element, tensor.dtype);
    const double changed = change(value);
    // The least that an integer can be wrong by is 1.
    store_element(element, tensor.dtype, is_float(tensor.dtype) ? changed : std::ceil(changed));
  }
  return OAR_OK;
}

TEST(Checker, PassesARightKernelAndNamesWhatIsMissing) {
  const std::vector<OpReport> reports =
      check(registry_with("sigmoid", run_reference), {.device = "faulty", .op = "sigmoid"});
  EXPECT_FALSE(reports[0].supported);
  EXPECT_EQ(reports[0].cases, 0);
  EXPECT_TRUE(reports[1].supported);
  EXPECT_TRUE(reports[1].failures.empty());
  EXPECT_NEAR(reports[1].worst, 0.5 / 3, 0.001);  // half a ULP, of 3
}

TEST(Checker, CatchesAFloat64ErrorAndSaysIfItMustBeLarge) {
  const auto check_tanh = [](Fault kernel) {
    const Kernel only = {"tanh", DType::kF64, LoopShape::kStrided, kernel,
                         [](const Arguments&) -> size_t { return 0; }};
    const Registry registry(
        {{"faulty", "", OAR_DEVICE_CPU, {{"only", {only}}}}, reference::backend()});
    return check(registry, {.device = "faulty", .op = "tanh", .one_in = 8}).front();
  };
  const OpReport off = check_tanh([](const KernelCall& call) {
    return altered(call, "y", [](double y) { return y * (1 + 4e-15); });
  });
  EXPECT_EQ(off.has_full_bounds, std::numeric_limits<reference::Real>::digits > 53);
  EXPECT_EQ(off.has_full_bounds, !off.failures.empty());
  const OpReport far_off = check_tanh([](const KernelCall& call) {
    return altered(call, "y", [](double y) { return y * (1 + 1e-9); });
  });
  EXPECT_FALSE(far_off.failures.empty());
  EXPECT_FALSE(check_tanh([](const KernelCall&) { return OAR_OK; }).failures.empty());
}

TEST(Checker, CatchesASmallErrorInEveryOutput) {
  // In many cases, so that a bound which is tight in one lucky case alone does not pass.
  constexpr int kTimes = 10;
  static std::string_view spoiled;
  for (const OpDecl& op : all_ops()) {
    for (const OperandDecl& output : op.outputs) {
      spoiled = output.name;
      EXPECT_TRUE(caught(
          op.name, concat(output.name, '['),
          [](const KernelCall& call) {
            return altered(call, spoiled, [](double value) { return value * (1 + 3e-6); });
          },
          kTimes))
          << op.name << ": " << output.name;
    }
  }
}

TEST(Checker, CatchesASlightlyWrongTail) {
  EXPECT_TRUE(caught("sigmoid", "times the bound", [](const KernelCall& call) {
    return altered(call, "y", [](double y) { return y < 1e-30 ? y * (1 + 5e-7) : y; });
  }));
  EXPECT_TRUE(caught("softmax", "times the bound", [](const KernelCall& call) {
    return altered(call, "y", [](double y) { return y < 1e-30 ? y * (1 + 3e-5) : y; });
  }));
}

TEST(Checker, CatchesAConfidentPredictionRoundedAway) {
  EXPECT_TRUE(caught("cross_entropy", "loss[", [](const KernelCall& call) {
    return altered(call, "loss", [](double loss) { return loss < 1e-8 ? 0 : loss; });
  }));
  EXPECT_TRUE(caught("cross_entropy_grad", "grad_logits[", [](const KernelCall& call) {
    return altered(call, "grad_logits", [](double g) { return g < 0 && g > -1e-8 ? 0 : g; });
  }));
}

TEST(Checker, CatchesAHeadThatLosesAConfidentPrediction) {
  EXPECT_TRUE(caught("token_scores", "logprob[", [](const KernelCall& call) {
    return altered(call, "logprob", [](double logprob) { return logprob > -1e-8 ? 0 : logprob; });
  }));
}

TEST(Checker, CatchesAHeadThatMultipliesAnIgnoredTokenByZero) {
  EXPECT_TRUE(
      caught("linear_cross_entropy_grad", "grad_linear_weight[", [](const KernelCall& call) {
        const Tensor& input = call.arguments.primary();
        double nothing = 0;
        for (int64_t i = 0; i < input.size(); ++i) {
          nothing += 0 * load_element(input.element(i), input.dtype);
        }
        return altered(call, "grad_linear_weight", [&](double g) { return g + nothing; });
      }));
}

TEST(Checker, CatchesALostNan) {
  EXPECT_TRUE(caught("relu", "nan for x = ", [](const KernelCall& call) {
    return altered(call, "y", [](double y) { return std::isnan(y) ? 0 : y; });
  }));
}

TEST(Checker, CatchesAnUnwrittenElement) {
  EXPECT_TRUE(caught("relu", "nothing written", [](const KernelCall& call) {
    Arguments shorter = call.arguments;
    if (shorter[0].shape == Dims{17}) shorter.tensors[0].shape = shorter.tensors[1].shape = {16};
    return run_reference({shorter, nullptr, call.executor, nullptr, {}});
  }));
}

TEST(Checker, CatchesAnOverrun) {
  EXPECT_TRUE(caught("relu", "wrote outside y", [](const KernelCall& call) {
    const Tensor& y = call.arguments[1];
    if (y.shape == Dims{17}) store_element(y.element(16) + sizeof(float), y.dtype, 0);
    return run_reference(call);
  }));
  EXPECT_TRUE(caught("relu", "wrote outside the workspace", [](const KernelCall& call) {
    std::memset(call.workspace.data(), 0, call.workspace.size() + kWorkspaceAlignment);
    return run_reference(call);
  }));
}

TEST(Checker, CatchesAChangedInput) {
  EXPECT_TRUE(caught("relu", "changed the input x", [](const KernelCall& call) {
    return altered(call, "x", [](double x) { return x == -kInf ? -1 : x; });
  }));
}

TEST(Checker, CatchesARangeErrorThatIsMissedOrComesTooLate) {
  EXPECT_TRUE(caught("hinge_loss", "was accepted", [](const KernelCall& call) {
    try {
      return run_reference(call);
    } catch (const Error&) {
      return OAR_OK;
    }
  }));
  EXPECT_TRUE(caught("hinge_loss_grad", "changed the input", [](const KernelCall& call) {
    try {
      return run_reference(call);
    } catch (const Error&) {
      store_element(call.arguments[3].data, DType::kF32, 0.25);
      throw;
    }
  }));
}

TEST(Checker, RefusesUnknownNames) {
  EXPECT_THROW(check(builtin_registry(), {.device = "abacus"}), Error);
  EXPECT_THROW(check(builtin_registry(), {.device = "cpu", .provider = "abacus"}), Error);
  EXPECT_THROW(check(builtin_registry(), {.device = "cpu", .op = "abacus"}), Error);
}

}  // namespace
}  // namespace oar::test
