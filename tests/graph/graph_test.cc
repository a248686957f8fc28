// The C and C++ API of graphs. tests/python has the ops one by one.
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <oarlock/graph.hpp>

#include "graph/lowering/lowering.h"

namespace {

std::atomic<int64_t> allocations = 0;
std::atomic<size_t> buffer_bytes = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

// A program's buffers come from the aligned form. The block's own address is kept just before them.
void* operator new(size_t bytes, std::align_val_t alignment) {
  buffer_bytes += bytes;
  size_t room = bytes + static_cast<size_t>(alignment);
  auto** block = static_cast<void**>(operator new(sizeof(void*) + room));
  void* start = static_cast<void*>(block + 1);
  std::align(static_cast<size_t>(alignment), bytes, start, room);
  static_cast<void**>(start)[-1] = static_cast<void*>(block);
  return start;
}
void* operator new(size_t bytes, std::align_val_t to, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes, to);
}
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  if (memory != nullptr) std::free(static_cast<void**>(memory)[-1]);
}
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t alignment) noexcept {
  operator delete(memory, alignment);
}

namespace oarlock::graph {
namespace {

template <class Body>
std::string error_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Graph, EveryOpButThoseOfDecodingHasALoweringRule) {
  for (const oar::OpDecl& op : oar::all_ops()) {
    const bool decodes = op.name == "top_k" || op.name == "sample";
    EXPECT_NE(oar::graph::lowering::has_rule(op.name), decodes) << op.name;
  }
  EXPECT_FALSE(oar::graph::lowering::has_rule("no such op"));
}

// Each layer has a loss of its own, with its gradient. A pass that copied or walked the whole graph
// for each would allocate as the square of their number.
TEST(Graph, BuildingAndCompilingAllocateInProportionToTheNodes) {
  const auto allocations_for = [](int layers) {
    const int64_t before = allocations;
    Graph graph;
    std::vector<Value> weights;
    for (int i = 0; i < layers; ++i) weights.push_back(graph.input("w" + std::to_string(i), {2}));
    Value x = graph.input("x", {2});
    for (int i = 0; i < layers; ++i) {
      x = graph.op("tanh", {x});
      const Value loss = graph.op("mse_loss", {weights[i], x});
      graph.output("dw" + std::to_string(i), graph.gradients(loss, {weights[i]})[0]);
    }
    graph.compile();
    return allocations - before;
  };
  allocations_for(1);  // fills the registry
  EXPECT_LT(allocations_for(400), 4.1 * static_cast<double>(allocations_for(100)));
}

// The backward pass keeps a buffer busy for every node of the chain.
TEST(Graph, DifferentiatesALongChain) {
  Graph graph;
  const Value x = graph.input("x", {2});
  Value y = x;
  for (int i = 0; i < 20000; ++i) y = graph.op("relu", {y});
  graph.output("dx", graph.gradients(graph.op("sum", {y}), {x})[0]);
  const std::vector<float> given = {-1, 2};
  std::vector<float> dx(2);
  graph.compile().run({{"x", given}}, {{"dx", dx}});
  EXPECT_EQ(dx, std::vector<float>({0, 1}));
}

TEST(Graph, GivesALossAndItsGradient) {
  Graph graph;
  const Value x = graph.input("x", {kBatch, 3});
  const Value labels = graph.input("labels", {kBatch}, OAR_I64);
  const Value loss =
      graph.op("cross_entropy", {x, labels}, {{"ignore_index", 1}, {"reduction", "sum"}});
  graph.output("loss", loss);
  graph.output("softmax", loss.result("softmax"));
  graph.output("gradient", graph.gradients(loss, {x})[0]);
  EXPECT_EQ(loss.result("softmax").shape(), (Shape{kBatch, 3}));

  const std::vector<float> logits = {0, 1, 2, 0, 1, 2};
  const std::vector<int64_t> classes = {1, 2};
  for (const char* device : {"cpu", "reference"}) {
    float total = 0;
    std::vector<float> softmax(6);
    std::vector<float> gradient(6);
    graph.compile(device).run(
        {{"x", {logits, {2, 3}}}, {"labels", classes}},
        {{"loss", {&total, {}}}, {"softmax", {softmax, {2, 3}}}, {"gradient", {gradient, {2, 3}}}});
    EXPECT_NEAR(total, 0.407606, 1e-6);
    EXPECT_NEAR(softmax[0], 0.090031, 1e-6);
    EXPECT_EQ(gradient[1], 0);
    EXPECT_NEAR(gradient[5], 0.665241 - 1, 1e-6);
  }
}

TEST(Graph, AllocatesNothingOnceItHasRunItsLargestBatch) {
  Graph graph;
  const Value x = graph.input("x", {kBatch, 40});
  const Value w = graph.input("w", {40, 40});
  const Value hidden = graph.op("gelu", {graph.op("matmul", {x, w})});
  const Value logits = graph.op("matmul", {hidden, w});
  const Value loss = graph.op("cross_entropy", {logits, graph.input("labels", {kBatch}, OAR_I32)});
  const Value penalty = graph.op("mean", {graph.op("multiply", {hidden, hidden})});
  graph.output("gradient", graph.gradients(graph.op("add", {loss, penalty}), {w})[0]);
  Program program = graph.compile();
  ASSERT_NE(program.text().find("linear_cross_entropy"), std::string::npos);

  const std::vector<float> ones(500 * 40, 0.01F);
  const std::vector<int32_t> labels(500, 3);
  std::vector<float> gradient(40 * 40);
  const auto inputs_of = [&](int64_t batch) {
    return Inputs{{"x", {ones.data(), {batch, 40}}},
                  {"w", {ones.data(), {40, 40}}},
                  {"labels", {labels.data(), {batch}}}};
  };
  const Inputs large = inputs_of(500);
  const Inputs small = inputs_of(7);
  const Outputs outputs = {{"gradient", {gradient, {40, 40}}}};
  // On this thread alone: a pool's threads start when they will.
  const oar_executor serial = {
      sizeof serial, nullptr,
      [](void*, int64_t count, oar_task_fn task, void* argument) { task(0, count, argument); }};
  const int64_t at_first = allocations;
  program.run(large, outputs, &serial);
  const int64_t planned = allocations;
  EXPECT_GT(planned, at_first);
  for (const Inputs* inputs : {&large, &small, &large}) program.run(*inputs, outputs, &serial);
  EXPECT_EQ(allocations, planned);
  EXPECT_LT(gradient[3], 0);
}

TEST(Graph, AChainOfOpsTakesTwoBuffers) {
  Graph graph;
  Value value = graph.input("x", {1024});
  for (int i = 0; i < 20; ++i) value = graph.op("tanh", {value});
  graph.output("y", value);
  Program program = graph.compile();
  const std::vector<float> x(1024, 1);
  std::vector<float> y(1024);
  const size_t before = buffer_bytes;
  program.run({{"x", x}}, {{"y", y}});
  EXPECT_EQ(buffer_bytes - before, 2 * 1024 * sizeof(float));
  double expected = 1;
  for (int i = 0; i < 20; ++i) expected = std::tanh(expected);
  EXPECT_NEAR(y.back(), expected, 1e-6);
}

TEST(Graph, NamesWhatIsWrong) {
  Graph graph;
  const Value x = graph.input("x", {kBatch, 3});
  const Value labels = graph.input("labels", {5}, OAR_I64);
  EXPECT_EQ(error_of([&] {
              graph.op("cross_entropy", {x, labels});
            }),
            "cross_entropy: target: expected shape [batch] for logits of shape [batch, 3], got [5] "
            "(an integer target holds class labels)");
  EXPECT_EQ(error_of([&] {
              graph.op("softmax", {x}, {{"axis", 0.5}});
            }),
            "softmax: axis: expected an integer, got 0.5");
  EXPECT_EQ(error_of([&] { graph.op("relu", {Value()}); }),
            "relu: x: expected a value of this graph, got none");
  EXPECT_EQ(error_of([&] { Graph().op("relu", {x}); }),
            "value: expected one of this graph, got another graph's");

  graph.output("y", graph.op("reshape", {x}, {{"shape", Shape{-1}}}));
  Program program = graph.compile();
  std::vector<float> data(3);
  const std::vector<int64_t> five(5);
  const Inputs inputs = {{"x", {data, {1, 3}}}, {"labels", five}};
  EXPECT_EQ(error_of([&] { program.run(inputs, {}); }),
            "run: y: expected float32[3 * batch], got no tensor");
  EXPECT_EQ(error_of([&] {
              program.run(inputs, {{"y", data}});
            }),
            "run: y: expected memory of its own, got an overlap with x");
}

TEST(Graph, TheCFunctionsRefuseBadArguments) {
  oar_graph* graph = nullptr;
  ASSERT_EQ(oar_graph_create(&graph), OAR_OK);
  oar_value x = OAR_NO_VALUE;
  ASSERT_EQ(oar_graph_input(graph, "x", OAR_F32, 0, nullptr, &x), OAR_OK);
  oar_value y = OAR_NO_VALUE;
  const oar_value unknown = 99;
  const oar_graph_option unsized = {};
  oar_program* program = nullptr;
  EXPECT_EQ(oar_graph_create(nullptr), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_graph_input(graph, nullptr, OAR_F32, 0, nullptr, &y), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_graph_input(graph, "y", OAR_F32, 2, nullptr, &y), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_graph_input(graph, "y", {5, 64, 1}, 0, nullptr, &y), OAR_INVALID_DTYPE);
  EXPECT_EQ(oar_graph_op(nullptr, "relu", &x, 1, nullptr, 0, &y), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_graph_op(graph, "relu", &unknown, 1, nullptr, 0, &y), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_graph_op(graph, "gelu", &x, 1, &unsized, 1, &y), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_graph_op(graph, "conv", &x, 1, nullptr, 0, &y), OAR_UNSUPPORTED);
  EXPECT_EQ(oar_graph_compile(graph, nullptr, nullptr, &program), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_program_run(nullptr, nullptr, nullptr, nullptr, 0), OAR_INVALID_ARGUMENT);
  const char* text = nullptr;
  ASSERT_EQ(oar_graph_text(graph, &text), OAR_OK);
  EXPECT_STREQ(text, "x: float32[] = input()\n");
  oar_graph_destroy(graph);
}

}  // namespace
}  // namespace oarlock::graph
