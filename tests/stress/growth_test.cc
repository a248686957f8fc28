// A million calls leave the process as large as they found it.
#include <gtest/gtest.h>
#include <oarlock/graph.h>
#include <sys/prctl.h>

#include <array>
#include <thread>

#include "heap.h"
#include "process.h"

namespace oar::test {
namespace {

constexpr int kMillion = 1'000'000;
// Room for stacks and malloc's caches. The smallest leak takes 32 bytes a call.
constexpr long kSlackKibibytes = 2048;

void expect_no_growth(int calls, const std::function<oar_status()>& call,
                      oar_status expected = OAR_OK) {
  in_child([&] {
    const auto repeat = [&](int count) {
      for (int i = 0; i < count; ++i) ASSERT_EQ(call(), expected) << oar_last_error();
    };
    // Linux would merge pages into huge ones now and then, which can add megabytes at no call.
    ASSERT_EQ(prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L), 0);
    ASSERT_EQ(oar_set_num_threads(3), OAR_OK);
    repeat(100);
    const long resident = process_status("RssAnon:");
    const long threads = process_status("Threads:");
    const int64_t blocks = heap::live_blocks();
    repeat(calls);
    EXPECT_EQ(heap::live_blocks(), blocks);
    EXPECT_LE(process_status("Threads:"), threads + 1);  // one that was joined may still show
    EXPECT_LE(process_status("RssAnon:"), resident + kSlackKibibytes);
  });
}

// Two tokens, two classes and a width of two.
struct Operands {
  std::array<int64_t, 2> shape = {2, 2};
  std::array<float, 4> values = {0, 1, 2, 3};
  std::array<int64_t, 2> classes = {0, 1};
  std::array<float, 5> results = {};
  oar_tensor x = oar_host_tensor(values.data(), OAR_F32, 2, shape.data());
  oar_tensor labels = oar_host_tensor(classes.data(), OAR_I64, 1, shape.data());
  oar_tensor gradient = oar_host_tensor(results.data(), OAR_F32, 2, shape.data());
  oar_tensor loss = oar_host_tensor(&results[4], OAR_F32, 0, nullptr);
  std::vector<std::byte> workspace = std::vector<std::byte>(1 << 20);

  oar_status cross_entropy() const {
    return oar_cross_entropy(nullptr, &x, &labels, nullptr, nullptr, &loss, nullptr, nullptr,
                             &gradient, nullptr);
  }

  oar_status head() {
    oar_context context = OAR_CONTEXT_INIT;
    context.workspace = workspace.data();
    context.workspace_bytes = workspace.size();
    return oar_linear_cross_entropy(&context, &x, &x, &labels, nullptr, nullptr, nullptr, &loss,
                                    nullptr, &gradient, nullptr, nullptr, nullptr);
  }

  // Eight calls, from an empty graph to a result.
  oar_status graph() const {
    oar_graph* graph = nullptr;
    oar_program* program = nullptr;
    oar_value value = OAR_NO_VALUE;
    const char* name = "y";
    oar_graph_create(&graph);
    oar_graph_constant(graph, &x, &value);
    oar_graph_op(graph, "softmax", &value, 1, nullptr, 0, &value);
    oar_graph_output(graph, name, value);
    oar_graph_compile(graph, nullptr, nullptr, &program);
    const oar_status status = oar_program_run(program, nullptr, &name, &gradient, 1);
    oar_program_destroy(program);
    oar_graph_destroy(graph);
    return status;
  }
};

void expect_no_growth_anywhere(int calls) {
  Operands good;
  Operands bad;
  bad.classes[1] = 2;
  expect_no_growth(calls, [&] { return good.cross_entropy(); });
  expect_no_growth(calls, [&] { return good.head(); });
  expect_no_growth(calls / 8, [&] { return good.graph(); });
  expect_no_growth(
      calls, [&] { return bad.cross_entropy(); }, OAR_OUT_OF_RANGE);
  expect_no_growth(
      calls, [&] { return bad.head(); }, OAR_OUT_OF_RANGE);
  expect_no_growth(
      calls, [&] { return oar_relu(nullptr, &good.x, &good.loss); }, OAR_INVALID_ARGUMENT);

  const int64_t size = 1 << 15;  // enough for the pool
  std::vector<float> values(size);
  const oar_tensor x = oar_host_tensor(values.data(), OAR_F32, 1, &size);
  expect_no_growth(calls, [&] { return oar_tanh(nullptr, &x, &x); });

  // What a thread keeps goes when it ends.
  expect_no_growth(calls / 100, [&] {
    oar_status status = OAR_OK;
    std::thread([&] { status = good.head(); }).join();
    return status;
  });
}

TEST(Growth, NoneOverAThousandCalls) { expect_no_growth_anywhere(1000); }
TEST(SlowGrowth, NoneOverAMillionCalls) { expect_no_growth_anywhere(kMillion); }

}  // namespace
}  // namespace oar::test
