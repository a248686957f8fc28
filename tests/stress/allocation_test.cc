// A failed allocation gives an error, and leaves the library usable. Each scenario runs once for
// each of its allocations, in a new process in which that one fails.
#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cmath>
#include <oarlock/graph.hpp>
#include <oarlock/oarlock.hpp>

#include "api/builtin.h"
#include "api/status.h"
#include "conformance/inputs/draw.h"
#include "heap.h"
#include "process.h"
#include "runtime/dispatch.h"

namespace oar::test {
namespace {

using Scenario = std::function<void()>;

// One call, short of memory. It may get by, or else must say why not, and work the next time.
template <class Call>
auto attempt(const Call& call) {
  const int64_t failures = heap::failures();
  try {
    const heap::Shortage shortage;
    return call();
  } catch (const oarlock::Error& error) {
    EXPECT_EQ(error.status(), OAR_OUT_OF_MEMORY) << error.what();
    EXPECT_STRNE(error.what(), "");
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): from the C++ API's own code
  }
  EXPECT_GT(heap::failures(), failures);
  return call();
}

// The same for a C function, whose status is `expected` when it has the memory.
template <class Call>
void attempt_c(const Call& call, oar_status expected = OAR_OK) {
  const int64_t failures = heap::failures();
  const oar_status status = attempt(call);
  if (status == expected) return;
  EXPECT_EQ(status, OAR_OUT_OF_MEMORY) << oar_last_error();
  EXPECT_NE(std::strstr(oar_last_error(), "out of memory"), nullptr) << oar_last_error();
  EXPECT_GT(heap::failures(), failures);
  EXPECT_EQ(call(), expected) << oar_last_error();
}

// Fails every `step`-th allocation: alone, and with all that follow it in that call. Returns about
// how many the scenario makes.
int64_t fail_each_allocation(const Scenario& scenario, int64_t step = 1) {
  static auto* const reached = static_cast<bool*>(
      mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (int64_t first = 0;; first += step) {
    for (const bool lasting : {false, true}) {
      SCOPED_TRACE(testing::Message() << "allocation " << first << (lasting ? " and on" : ""));
      const bool passed = in_child([&] {
        heap::plan_failure(first, lasting);
        scenario();
        *reached = heap::failures() > 0;
      });
      if (!passed || !*reached) return first;
    }
  }
}

// A first run sets up what the library keeps. After it, no failure may leave anything behind.
int64_t fail_each_allocation_after_use(const Scenario& scenario, int64_t step = 1) {
  scenario();
  return fail_each_allocation(
      [&] {
        const int64_t before = heap::live_blocks();
        scenario();
        EXPECT_EQ(heap::live_blocks(), before);
      },
      step);
}

// ---- Scenarios ----

// Large enough to be shared among threads.
void loss_from_c() {
  const std::array<int64_t, 2> shape = {8, 8192};
  std::vector<float> logits(shape[0] * shape[1]);
  std::vector<int64_t> labels(shape[0]);
  float loss = 0;
  const oar_tensor x = oar_host_tensor(logits.data(), OAR_F32, 2, shape.data());
  const oar_tensor target = oar_host_tensor(labels.data(), OAR_I64, 1, shape.data());
  const oar_tensor y = oar_host_tensor(&loss, OAR_F32, 0, nullptr);
  const auto call = [&] {
    return oar_cross_entropy(nullptr, &x, &target, nullptr, nullptr, &y, nullptr, nullptr, nullptr,
                             nullptr);
  };
  attempt_c(call);
  EXPECT_FLOAT_EQ(loss, std::log(8192.0F));
  labels[5] = -7;
  attempt_c(call, OAR_OUT_OF_RANGE);
  EXPECT_TRUE(std::string_view(oar_last_error()).ends_with("got -7 at position [5]"))
      << oar_last_error();
}

void first_use() {
  int32_t threads = 0;
  attempt_c([&] { return oar_get_num_threads(&threads); });
  attempt_c([] { return oar_set_num_threads(3); });
  loss_from_c();
}

// The message shows that both plug-ins were tried: the one beside this program, and the variable's.
void discovery() {
  setenv("OARLOCK_PLUGINS", "/no/such/oarlock/plug-in.so", 1);
  oar_device device = {};
  attempt_c([&] { return oar_find_device("nowhere", &device); }, OAR_UNSUPPORTED);
  EXPECT_NE(std::strstr(oar_last_error(), "\"overheated\""), nullptr) << oar_last_error();
  EXPECT_NE(std::strstr(oar_last_error(), "/no/such/oarlock/plug-in.so"), nullptr);
}

void head_from_cpp() {
  const std::vector<float> hidden = {1, 2};
  const std::vector<float> matrix = {0, 0};
  const std::vector<int64_t> labels = {0, 1};
  std::vector<float> gradient(2);
  float loss = 0;
  oarlock::Context context;
  attempt([&] {
    oarlock::linear_cross_entropy(context, {hidden, {2, 1}}, {matrix, {2, 1}}, labels, {&loss, {}},
                                  {}, {.grad_linear_weight = {gradient, {2, 1}}});
  });
  EXPECT_FLOAT_EQ(loss, std::log(2.0F));
  EXPECT_EQ(gradient, (std::vector<float>{0.25, -0.25}));
}

// Returns the graph's text and the program's, in which a failed call must leave no trace.
std::string graph_from_cpp() {
  using namespace oarlock::graph;
  const std::vector<float> zeros = {0, 0};
  Graph graph = attempt([] { return Graph(); });
  const Value x = attempt([&] { return graph.input("the hidden states", {kBatch, 1}); });
  const Value labels = attempt([&] { return graph.input("labels", {kBatch}, OAR_I64); });
  const Value weight = attempt([&] { return graph.constant({zeros, {1, 2}}); });
  const Value product = attempt([&] { return graph.op("matmul", {x, weight}); });
  const Value logits = attempt([&] { return graph.op("silu", {product}); });
  const Value loss = attempt([&] {
    return graph.op("cross_entropy", {logits, labels}, {{"reduction", "sum"}});
  });
  const Value gradient = attempt([&] { return graph.gradients(loss, {weight})[0]; });
  attempt([&] { graph.output("loss", loss); });
  attempt([&] { graph.output("gradient", gradient); });
  Program program = attempt([&] { return graph.compile(); });

  for (const int64_t batch : {2, 64}) {  // the buffers have to grow
    const std::vector<float> ones(batch, 1);
    const std::vector<int64_t> classes(batch);
    float total = 0;
    std::vector<float> slope(2);
    attempt([&] {
      program.run({{"the hidden states", {ones, {batch, 1}}}, {"labels", classes}},
                  {{"loss", {&total, {}}}, {"gradient", {slope, {1, 2}}}});
    });
    EXPECT_FLOAT_EQ(total, static_cast<float>(batch) * std::log(2.0F));
    EXPECT_FLOAT_EQ(slope[1], static_cast<float>(batch) / 4);
  }
  return attempt([&] { return graph.text(); }) + attempt([&] { return graph.graphviz(); }) +
         attempt([&] { return program.text(); });
}

void fail_in_a_graph(int64_t step) {
  const std::string text = graph_from_cpp();
  EXPECT_GT(fail_each_allocation_after_use([&] { EXPECT_EQ(graph_from_cpp(), text); }, step), 100);
}

// Five dimensions that do not merge make the call pack its operands.
void fail_in_each_op(const char* device) {
  int64_t allocations = 0;
  for (const OpDecl& op : all_ops()) {
    SCOPED_TRACE(op.name);
    const conformance::Case outline = {
        .shape = {2, 2, 2, 2, 2, 2}, .axis = 5, .layout = conformance::Layout::kSliced};
    const auto problem = conformance::draw_problem(builtin_registry(), op, DType::kF32, outline);
    const std::vector<const oar_tensor*> operands = conformance::views_of(problem.operands);
    std::vector<std::byte> workspace(
        Launch(builtin_registry(), problem.bind(), device, nullptr).workspace_bytes());
    oar_context context = OAR_CONTEXT_INIT;
    context.device = device;
    context.workspace = workspace.data();
    context.workspace_bytes = workspace.size();
    const auto call = [&] {
      return guarded(
          [&] { dispatch(builtin_registry(), op, &context, operands, &problem.options); });
    };
    const auto contents = [&] {
      std::vector<std::vector<std::byte>> all;
      for (const auto& operand : problem.operands) {
        if (operand) all.push_back(operand->memory());
      }
      return all;
    };
    const auto fresh = contents();
    ASSERT_EQ(call(), OAR_OK) << oar_last_error();
    const auto solved = contents();
    allocations += fail_each_allocation([&] {
      auto before = fresh.begin();
      for (const auto& operand : problem.operands) {
        if (operand) std::ranges::copy(*before++, operand->memory().begin());
      }
      attempt_c(call);
      EXPECT_TRUE(contents() == solved);
    });
  }
  EXPECT_GT(allocations, 0);
}

// ---- Tests ----

TEST(Allocation, InFirstUse) { EXPECT_GT(fail_each_allocation(first_use, 37), 100); }
TEST(SlowAllocation, InFirstUse) { EXPECT_GT(fail_each_allocation(first_use), 100); }

TEST(Allocation, InStartingThreadsAndReportingAnError) {
  in_child([] {
    ASSERT_EQ(oar_set_num_threads(1), OAR_OK);
    loss_from_c();
    ASSERT_EQ(oar_set_num_threads(3), OAR_OK);
    EXPECT_GT(fail_each_allocation(loss_from_c), 3);
  });
}

TEST(Allocation, OfAThreadsStack) {
  in_child([] {
    pthread_attr_t usual;
    pthread_attr_t impossible;
    ASSERT_EQ(pthread_getattr_default_np(&usual), 0);
    ASSERT_EQ(pthread_getattr_default_np(&impossible), 0);
    ASSERT_EQ(pthread_attr_setstacksize(&impossible, size_t{1} << 60), 0);
    ASSERT_EQ(oar_set_num_threads(3), OAR_OK);
    const long threads = process_status("Threads:");

    ASSERT_EQ(pthread_setattr_default_np(&impossible), 0);
    loss_from_c();
    EXPECT_EQ(process_status("Threads:"), threads);
    ASSERT_EQ(pthread_setattr_default_np(&usual), 0);
    loss_from_c();
    EXPECT_EQ(process_status("Threads:"), threads + 2);
  });
}

TEST(Allocation, InFindingPlugins) {
  in_child([] {
    builtin_registry();
    EXPECT_GT(fail_each_allocation(discovery), 10);
  });
}

TEST(Allocation, OfDeviceMemory) {
  in_child([] {
    void* handle = nullptr;
    EXPECT_EQ(oar_allocate({OAR_DEVICE_CPU, 0}, size_t{1} << 60, &handle), OAR_OUT_OF_MEMORY);
    fail_each_allocation([&] {
      attempt_c([&] { return oar_allocate({OAR_DEVICE_CPU, 0}, 64, &handle); });
      EXPECT_NE(handle, nullptr);
      attempt_c([&] { return oar_free({OAR_DEVICE_CPU, 0}, handle); });
    });
  });
}

TEST(Allocation, InTheHead) {
  in_child([] {
    builtin_registry();
    EXPECT_GT(fail_each_allocation(head_from_cpp), 1);
    EXPECT_GT(fail_each_allocation_after_use(head_from_cpp), 1);
  });
}

TEST(Allocation, InEachOp) {
  in_child([] { fail_in_each_op("cpu"); });
}
TEST(SlowAllocation, InEachOpOfTheReference) {
  in_child([] { fail_in_each_op("reference"); });
}

TEST(Allocation, InAGraph) {
  in_child([] { fail_in_a_graph(7); });
}
TEST(SlowAllocation, InAGraph) {
  in_child([] {
    builtin_registry();
    EXPECT_GT(fail_each_allocation(graph_from_cpp), 100);
    fail_in_a_graph(1);
  });
}

}  // namespace
}  // namespace oar::test
