// Many threads in the library at once. The "threads" variant runs this under ThreadSanitizer.
//
// This is a program of its own, in which nothing has used the library before the first test.
#include <oarlock/graph.h>

#include <atomic>
#include <thread>

#include "base/error.h"
#include "support.h"

namespace oar::test {
namespace {

constexpr int kCallers = 6;

// Starts all callers together, while one more thread keeps changing the pool's size.
template <class Body>
void on_many_threads(Body body) {
  // This is not a std::barrier, because on Windows GCC 12's can miss its wake-up and wait forever.
  std::atomic<int> absent = kCallers + 1;
  const auto wait_for_the_others = [&] {
    --absent;
    while (absent > 0) std::this_thread::yield();
  };
  std::atomic<int> running = kCallers;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.emplace_back([&, caller] {
      wait_for_the_others();
      EXPECT_NO_THROW(body(caller));
      --running;
    });
  }
  wait_for_the_others();
  for (int turn = 0; running > 0; ++turn) {
    EXPECT_EQ(oar_set_num_threads(std::array{4, 2, 0, 7, 1, 3}[turn % 6]), OAR_OK);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_EQ(oar_set_num_threads(0), OAR_OK);
}

constexpr int64_t kRows = 96;
constexpr int64_t kColumns = 512;

// The sum of softmax(x) @ w.
std::shared_ptr<oar_program> compile_sum() {
  oar_graph* graph = nullptr;
  oar_program* program = nullptr;
  std::array<oar_value, 2> values = {};
  auto& [x, w] = values;
  oar_graph_create(&graph);
  oar_graph_input(graph, "x", OAR_F32, 2, Dims{OAR_BATCH, kColumns}.data(), &x);
  oar_graph_input(graph, "w", OAR_F32, 2, Dims{kColumns, 64}.data(), &w);
  oar_graph_op(graph, "softmax", &x, 1, nullptr, 0, &x);
  oar_graph_op(graph, "matmul", values.data(), 2, nullptr, 0, &x);
  oar_graph_op(graph, "sum", &x, 1, nullptr, 0, &x);
  oar_graph_output(graph, "sum", x);
  EXPECT_EQ(oar_graph_compile(graph, nullptr, nullptr, &program), OAR_OK) << oar_last_error();
  oar_graph_destroy(graph);
  return {program, oar_program_destroy};
}

void expect_sum(oar_program* program, int64_t rows) {
  const std::vector<float> ones(kRows * kColumns, 1);
  const Dims x_shape = {rows, kColumns};
  const Dims w_shape = {kColumns, 64};
  float sum = 0;
  const std::array names = {"x", "w", "sum"};
  const std::array tensors = {oar_host_tensor(ones.data(), OAR_F32, 2, x_shape.data()),
                              oar_host_tensor(ones.data(), OAR_F32, 2, w_shape.data()),
                              oar_host_tensor(&sum, OAR_F32, 0, nullptr)};
  ASSERT_EQ(oar_program_run(program, nullptr, names.data(), tensors.data(), names.size()), OAR_OK)
      << oar_last_error();
  EXPECT_EQ(sum, rows * 64);
}

// The registry, the declarations, the search for plug-ins and the pool all start on first use.
TEST(Concurrency, FirstUse) {
  on_many_threads([](int caller) {
    const Dims shape = {kRows, kColumns};
    std::vector<float> values(shape.product(), 1);
    const oar_tensor x = oar_host_tensor(values.data(), OAR_F32, 2, shape.data());
    oar_context context = OAR_CONTEXT_INIT;
    const std::string unknown = concat("abacus", caller);
    for (int turn = caller; turn < caller + 3; ++turn) {
      if (turn % 3 == 0) {
        context.device = nullptr;
        EXPECT_EQ(oar_softmax(&context, &x, nullptr, &x, nullptr), OAR_OK);
        EXPECT_EQ(values.back(), 1.0F / kColumns);
      } else if (turn % 3 == 1) {
        context.device = unknown.c_str();
        EXPECT_EQ(oar_relu(&context, &x, &x), OAR_UNSUPPORTED);
        EXPECT_NE(std::string(oar_last_error()).find(unknown), std::string::npos);
      } else {
        expect_sum(compile_sum().get(), kRows);
      }
    }
  });
}

// Each shape makes several tasks. The first call has the pool to itself, and the others compete.
TEST(Concurrency, EveryOpOnSharedInputs) {
  const Device cpu = all_devices().front();
  uint64_t seed = 0;
  for (const OpDecl& op : all_ops()) {
    std::vector<Case> cases = {{.shape = {40, 900}, .axis = 1}};
    if (op.projection >= 0) {
      cases = {{.shape = {70, 200}, .axis = 1, .width = 24, .plain = true},
               {.shape = {70, 200}, .axis = 1, .width = 24, .smallest_chunks = true}};
    } else if (op.has_axis()) {
      cases.push_back({.shape = {20, 1500}, .axis = 0});
    }
    for (Case& spec : cases) {
      spec.seed = ++seed;
      Problem alone = draw(op, kFloatTypes[seed % kFloatTypes.size()], spec);
      if (!spec.plain) sample_gradients(alone);
      ASSERT_EQ(oar_set_num_threads(4), OAR_OK);
      run(cpu, alone);
      on_many_threads([&](int) {
        const Problem own = twin_of(alone);
        run(cpu, own);
        EXPECT_TRUE(same_results(alone, own));
      });
    }
  }
}

TEST(Concurrency, ProgramsOfTheirOwnAndOneThatIsShared) {
  const auto shared = compile_sum();
  on_many_threads([&](int caller) {
    const auto own = compile_sum();
    for (int64_t rows = caller + 1; rows <= kRows; rows += 17) {
      expect_sum(shared.get(), rows);
      expect_sum(own.get(), rows);
    }
  });
}

}  // namespace
}  // namespace oar::test
