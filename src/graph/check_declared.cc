// Checks a declared op's node with `Arguments`, as for a direct call. `Arguments` needs real sizes,
// so a placeholder number stands in for the batch.
#include <oarlock/decoding_options.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "graph/graph.h"
#include "ops/arguments.h"
#include "ops/decoding.h"

namespace oar::graph {
namespace {

// Returns the placeholder for the batch, or 0 if no input depends on the batch. It is an odd number
// that divides no fixed size, so any multiple of it in a result must have come from the batch.
int64_t stand_in_for(const Graph& graph, const Node& node) {
  Shape sizes;
  int64_t batch = 10007;
  for (const Value input : node.inputs) {
    if (input == kAbsent) continue;
    const Shape& shape = graph.type(input).shape;
    sizes.insert(sizes.end(), shape.begin(), shape.end());
    // The product of many large placeholders would be more than a tensor may hold.
    if (std::ranges::count(shape, kBatch) > 2) batch = 31;
  }
  if (node.op->name == "top_k")
    sizes.push_back(std::max<int64_t>(node.options.get<oar_top_k_options>(0).k, 0));
  if (std::ranges::none_of(sizes, [](int64_t size) { return size < 0; })) return 0;
  while (std::ranges::any_of(sizes, [&](int64_t size) { return size > 0 && size % batch == 0; })) {
    batch += 2;
  }
  return batch;
}

int64_t reopened(int64_t size, int64_t batch) {
  return batch != 0 && size % batch == 0 ? -size / batch : size;
}

// Rewrites the placeholder's multiples in an error message in terms of "batch".
std::string reopened(std::string_view message, int64_t batch) {
  std::string text;
  for (const char *at = message.data(), *end = at + message.size(); at != end;) {
    if (std::isdigit(static_cast<unsigned char>(*at)) == 0) {
      text += *at++;
      continue;
    }
    int64_t number = 0;
    const char* next = std::from_chars(at, end, number).ptr;
    const std::string open = text_of(Shape{reopened(number, batch)});
    text += reopened(number, batch) < 0 ? open.substr(1, open.size() - 2) : std::string(at, next);
    at = next;
  }
  return text;
}

std::optional<Type> type_of_output(const Arguments& arguments, int operand, int64_t batch) {
  Type type = {};
  try {
    type.dtype = arguments.expected_dtype(operand);
  } catch (const Error&) {
    if (!arguments.op.operand(operand).optional) throw;
    return std::nullopt;  // the gradient of an input that is absent, or of labels
  }
  for (const int64_t size : arguments.expected_shape(operand)) {
    type.shape.push_back(reopened(size, batch));
  }
  if (type.rank() > kMaxRank) return std::nullopt;
  return type;
}

// A graph's options are fixed, so a seed among them would give the same noise at every run.
void check_seed(const Node& node) {
  if (node.op->name != "sample" || node.inputs[decoding::Sample::kSeed] != kAbsent) return;
  if (node.options.get<oar_sample_options>(0).temperature == 0) return;
  fail(OAR_INVALID_ARGUMENT, "seed: expected an int64 value of the graph, such as an input that ",
       "each run sets, got none");
}

}  // namespace

std::vector<std::optional<Type>> check_declared(const Graph& graph, Node& node,
                                                const Options& options) {
  const OpDecl& op = *node.op;
  node.options = pack_options(op.options, options);
  check_seed(node);
  const int64_t batch = stand_in_for(graph, node);
  static const double kNeverRead = 0;
  std::vector<Dims> sizes(op.input_count());
  std::vector<oar_tensor> tensors(op.input_count());
  std::vector<const oar_tensor*> inputs(op.input_count(), nullptr);
  for (int i = 0; i < op.input_count(); ++i) {
    if (node.inputs[i] == kAbsent) continue;
    const Type& type = graph.type(node.inputs[i]);
    sizes[i] = sizes_at(type, batch);
    tensors[i] = oar_host_tensor(&kNeverRead, to_dlpack(type.dtype), type.rank(), sizes[i].data());
    inputs[i] = &tensors[i];
  }
  try {
    const Arguments arguments(op, inputs, node.options.bytes.data());
    std::vector<std::optional<Type>> types;
    for (int i = op.input_count(); i < op.operand_count(); ++i) {
      types.push_back(type_of_output(arguments, i, batch));
    }
    return types;
  } catch (const Error& error) {
    fail(error.status(), reopened(error.what(), batch));
  }
}

}  // namespace oar::graph
