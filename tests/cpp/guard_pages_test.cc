// Every operand and the workspace, flush against an unmapped page: first at their end, then at
// their start. Unlike the guard zones of a conformance run, this also shows a stray read.
#include <oarlock/oarlock.h>

#include <csignal>
#include <cstring>
#include <iostream>

#include "api/graph.h"
#include "layout/overlap.h"
#include "platform/cpu_budget.h"
#include "runtime/dispatch.h"
#include "support.h"
#include "system.h"

namespace oar::test {
namespace {

enum class Edge : bool { kEnd, kStart };

// Zeros between two stretches that cannot be read.
class Fenced {
 public:
  std::byte* place(size_t bytes, Edge edge) const {
    return memory_.data() + (edge == Edge::kEnd ? kRoom - bytes : 0);
  }

  // Copies a tensor here, and returns where it now has its first element.
  std::byte* take(const Tensor& tensor, Edge edge) const {
    const std::span<std::byte> bytes = bytes_touched(tensor);
    if (bytes.empty()) return nullptr;
    std::byte* start = place(bytes.size(), edge);
    std::memcpy(start, bytes.data(), bytes.size());
    return start + (tensor.data - bytes.data());
  }

 private:
  static constexpr size_t kRoom = 1 << 28;

  SparseMemory memory_{kRoom};
};

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.size() == 0 || std::memcmp(bytes_touched(a).data(), bytes_touched(b).data(),
                                      bytes_touched(a).size()) == 0;
}

bool same_values(const Tensor& a, const Tensor& b) {
  if (same_bytes(a, b)) return true;
  for (int64_t i = 0; i < a.size(); ++i) {
    if (!same_bits(load_element(a.element(i), a.dtype), load_element(b.element(i), b.dtype))) {
      return false;
    }
  }
  return true;
}

// Names the call that faults, before the fault takes its usual course.
class Witness {
 public:
  explicit Witness(const Problem& problem) {
    running = &problem;
    usual = std::signal(SIGSEGV, [](int) {
      std::signal(SIGSEGV, usual);
      std::cerr << "fault in " << running->op.name << ": " << running->describe() << '\n';
    });
  }
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness() { std::signal(SIGSEGV, usual); }

 private:
  static inline const Problem* running = nullptr;
  static inline void (*usual)(int) = SIG_DFL;
};

// Vectors are at most 16 lanes, and loops take four at a time. Rows run along vectors from 48 on.
constexpr int64_t kTails = 64;
constexpr int64_t kLongest = 48 + kTails;

std::vector<Case> shapes_for(const OpDecl& op) {
  std::vector<Case> cases;
  const auto add = [&](const Dims& shape, int axis, int64_t width = 3) {
    cases.push_back({.shape = shape, .axis = axis, .width = width});
  };
  for (int64_t n = 1; n <= kLongest; ++n) {
    if (op.projection >= 0) {
      add({2, n}, -1);
      if (n <= kTails) add({n, 3}, -1);
      if (n <= kTails) add({2, 33}, -1, n);
    } else if (op.has_axis()) {
      add({1 + n % 5, n}, 1);
      add({n, 1 + n % 5}, 0);
      if (n <= kTails) add({n, std::array{2, 3, 5}[n % 3]}, 1);
      if (n <= kTails) add({5, n}, 0);
    } else if (n <= kTails) {
      add({n}, 0);
      add({2, n}, 0);
    }
  }
  // Columns that are read where they lie, with a last vector that reaches into the next line.
  if (op.has_axis() && op.projection < 0) {
    add({2, 32, 33}, 1);
    add({66, 17}, 0);
  }
  // The same after a whole chunk, panel or slab. All tails of these run the code above.
  for (const int64_t tail : {0, 1, 15, 63, 65}) {
    add(op.projection >= 0 ? Dims{1, 3072 + tail} : Dims{1, (op.has_axis() ? 4096 : 1024) + tail},
        -1, 1);
  }
  return cases;
}

// Each shape is called in its plainest form, and with drawn options, operands and types, both
// densely and in drawn layouts.
std::vector<Case> cases_at_every_tail(const OpDecl& op) {
  std::vector<Case> cases;
  for (Case spec : shapes_for(op)) {
    spec.plain = true;
    cases.push_back(spec);
    spec.plain = false;
    cases.push_back(spec);
    spec.layout = std::nullopt;
    cases.push_back(spec);
  }
  // Too many dimensions for the planner, so that it is packed into the workspace.
  cases.insert(cases.end(), kFloatTypes.size(),
               {.shape = {2, 2, 2, 2, 2, 5}, .axis = -1, .layout = Layout::kSliced});
  return cases;
}

class GuardPages : public testing::Test {
 protected:
  static std::vector<Device> providers() {
    std::vector<Device> devices = all_devices();
    std::erase_if(devices, [](const Device& device) { return device.name != "cpu"; });
    return devices;
  }

  // Both places must also give the same results.
  testing::AssertionResult stays_inside(const Device& device, const Problem& problem) const {
    const Witness witness(problem);
    const Arguments usual = problem.bind();
    const Arguments at_end = run_at(Edge::kEnd, device, usual);
    const Arguments at_start = run_at(Edge::kStart, device, usual);
    for (int i = 0; i < problem.op.operand_count(); ++i) {
      if (!usual.has(i) || same_values(at_end[i], at_start[i])) continue;
      return testing::AssertionFailure() << device << ": " << problem.op.name << ": "
                                         << problem.op.operand(i).name << " depends on where it "
                                         << "lies (" << problem.describe() << ')';
    }
    return testing::AssertionSuccess();
  }

  Arguments run_at(Edge edge, const Device& device, const Arguments& usual) const {
    Arguments moved = usual;
    for (int i = 0; i < usual.op.operand_count(); ++i) {
      if (!usual.has(i)) continue;
      int first = 0;  // not i, for an output that is in place
      while (!usual.has(first) || !same_view(usual[first], usual[i])) ++first;
      moved.tensors[i].data = memory[first].take(usual[i], edge);
    }
    const Launch launch(builtin_registry(), moved, "cpu", device.provider.c_str());
    const size_t bytes = launch.workspace_bytes();
    launch.run(nullptr, nullptr, memory.back().place(bytes, edge), bytes);
    return moved;
  }

  std::array<Fenced, kMaxOperands + 1> memory;
};

TEST_F(GuardPages, AreThere) {
  EXPECT_TRUE(is_readable(memory[0].place(5, Edge::kStart)));
  EXPECT_FALSE(is_readable(memory[0].place(5, Edge::kStart) - 1));
  EXPECT_TRUE(is_readable(memory[0].place(5, Edge::kEnd) + 4));
  EXPECT_FALSE(is_readable(memory[0].place(5, Edge::kEnd) + 5));
}

TEST_F(GuardPages, EveryOpTypeAndTail) {
  const std::vector<Device> devices = providers();
  ASSERT_FALSE(devices.empty());
  for (const OpDecl& op : all_ops()) {
    std::vector<Case> cases = cases_at_every_tail(op);
    for (const DType dtype : kFloatTypes) {
      for (int i = 0; i < std::ssize(cases); ++i) {
        if (!conformance::is_sampled(i, dtype, one_in())) continue;
        Case& spec = cases[i];
        spec.seed = i * kFloatTypes.size() + static_cast<size_t>(dtype);
        spec.in_place = spec.seed % 5 == 0;
        Problem problem = draw(op, dtype, spec);
        if (spec.seed % 7 < 3) sample_gradients(problem);
        for (const Device& device : devices) ASSERT_TRUE(stays_inside(device, problem));
      }
    }
  }
}

TEST_F(GuardPages, StoresThatBypassTheCaches) {
  constexpr int64_t kRows = 4;
  const int64_t enough = std::min<int64_t>(round_up(cache_bytes() / 4 / kRows, 1024), 1 << 23);
  for (const Device& device : providers()) {
    oar_context context = OAR_CONTEXT_INIT;
    context.provider = device.provider.c_str();
    for (const auto& [edge, tail] : {std::pair(Edge::kEnd, 4), std::pair(Edge::kStart, 5)}) {
      const Dims shape = {kRows, enough + tail};
      const auto tensor = [&, at = edge](int slot, oar_dtype dtype, int rank) {
        const size_t bytes = Dims(shape.data(), rank).product() * dtype.bits / 8;
        return oar_host_tensor(memory[slot].place(bytes, at), dtype, rank, shape.data());
      };
      const oar_tensor zeros = tensor(0, OAR_F32, 2);
      const oar_tensor labels = tensor(1, OAR_I64, 1);
      const oar_tensor upstream = tensor(2, OAR_F32, 0);
      const oar_tensor result = tensor(3, OAR_F32, 2);
      float& last = static_cast<float*>(result.data)[shape.product() - 1];
      last = 1;
      ASSERT_EQ(oar_relu(&context, &zeros, &result), OAR_OK) << oar_last_error();
      EXPECT_EQ(last, 0);
      last = 1;
      ASSERT_EQ(oar_nll_loss_grad(&context, &upstream, &zeros, &labels, nullptr, nullptr, &result,
                                  nullptr),
                OAR_OK)
          << oar_last_error();
      EXPECT_EQ(last, 0);
    }
  }
}

// Products, arithmetic, sums and casts, which only graphs have.
TEST_F(GuardPages, TheGlueOfGraphs) {
  for (const DType dtype : kFloatTypes) {
    for (int64_t n = 1; n <= kTails; ++n) {
      if (!conformance::is_sampled(n, dtype, one_in())) continue;
      graph::Graph graph;
      const graph::Value a = graph.input("a", {dtype, {3, n}});
      const graph::Value b = graph.input("b", {dtype, {3, n}});
      const graph::Value turned = graph.add("transpose", {b}, {});
      const std::array results = {graph.add("matmul", {a, turned}, {}),
                                  graph.add("matmul", {turned, a}, {}),
                                  graph.add("multiply", {a, b}, {}),
                                  graph.add("sum", {a}, {{"axis", int64_t{0}}}),
                                  graph.add("sum", {a}, {{"axis", int64_t{1}}}),
                                  graph.add("cast", {turned}, {{"dtype", std::string("float32")}})};
      for (const graph::Value result : results) graph.output(std::to_string(result), result);

      for (const Device& device : providers()) {
        const auto program = compile_graph(graph, "cpu", device.provider.c_str());
        for (const Edge edge : {Edge::kEnd, Edge::kStart}) {
          std::vector<Tensor> tensors;
          for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
            for (const graph::Port& port : *ports) {
              const graph::Type& type = graph.type(port.value);
              const std::byte* data = memory[tensors.size()].place(bytes_at(type, 0), edge);
              const Tensor& tensor = tensors.emplace_back(graph::tensor_at(data, type, 0));
              for (int64_t i = 0; i < tensor.size(); ++i) {
                store_element(tensor.element(i), tensor.dtype, 2);
              }
            }
          }
          std::array<oar_tensor, 2 + results.size()> views = {};
          std::array<const oar_tensor*, views.size()> ports = {};
          for (size_t i = 0; i < views.size(); ++i)
            ports[i] = &(views[i] = export_tensor(tensors[i]));
          program->run(std::span(ports).first(2), std::span(ports).subspan(2), nullptr);
          const std::array<int64_t, results.size()> expected = {4 * n, 12, 4, 6, 2 * n, 2};
          for (size_t i = 0; i < expected.size(); ++i) {
            const Tensor& got = tensors[2 + i];
            EXPECT_EQ(load_element(got.element(got.size() - 1), got.dtype), expected[i]) << device;
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace oar::test
