#include "conformance/inputs/cases.h"

#include "conformance/inputs/random.h"
#include "conformance/inputs/values.h"
#include "ops/ctc_batch.h"

namespace oar::conformance {
namespace {

struct Shape {
  Dims sizes;
  int axis = -1;
  int64_t width = 0;
};

// The larger a shape, the fewer cases it gets.
struct Shapes {
  std::vector<Shape> tiny;    // for combinations of options and operands
  std::vector<Shape> small;   // around the widths of vectors, tiles and short panels
  std::vector<Shape> medium;  // around the sizes of long tiles and panels
  std::vector<Shape> large;   // several tasks
};

Shapes elementwise_shapes() {
  Shapes shapes = {
      .tiny = {{{37}}, {{3, 19}}, {{2, 3, 5}}},
      .small = {{{}}, {{0}}, {{3, 0}}, {{5, 1}}, {{257, 3}}, {{4, 65}}, {{2, 3, 2, 3, 2, 3}}},
      .medium = {{{4097}}, {{2, 4099}}, {{67, 63}}},
      .large = {{{70001}}}};
  for (const int size : {1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 255, 257}) {
    shapes.small.push_back({{size}});
  }
  return shapes;
}

Shapes row_shapes() {
  Shapes shapes = {
      .tiny = {{{4, 5}}, {{3, 37}}, {{2, 6, 3}, 1}},
      .small = {{{}}, {{1}}, {{7}}, {{4, 1}}, {{3, 0}}, {{0, 3}}, {{2, 0, 3}, 1}},
      .medium = {{{2, 4096}}, {{2, 4097}}, {{1, 8300}}, {{2, 4099}, 0}, {{4100, 2}, 0}},
      .large = {{{5, 14001}}, {{2100, 17}}, {{67, 523}, 0}}};
  for (const int classes : {2, 3, 8, 15, 16, 17, 31, 33, 63, 64, 65, 129, 300}) {
    shapes.small.push_back({{3, classes}});
  }
  for (const int classes : {2, 63, 65, 130}) shapes.small.push_back({{classes, 5}, 0});
  shapes.small.insert(shapes.small.end(), {{{257, 3}},
                                           {{19, 10}},
                                           {{3, 257}, 0},
                                           {{2, 5, 17}, -2},
                                           {{2, 3, 2, 3, 2, 3}, 2},
                                           {{2, 2, 2, 2, 2, 5}}});
  return shapes;
}

// The reference is slow, so only one of tokens, classes and width is large enough to cross the
// kernels' block boundaries at a time.
Shapes head_shapes() {
  const auto shape = [](const Dims& logits, int64_t width) { return Shape{logits, -1, width}; };
  return {.tiny = {shape({4, 5}, 3), shape({3, 19}, 2), shape({2, 3, 3}, 5)},
          .small = {shape({7}, 4), shape({4, 1}, 1), shape({3, 0}, 2), shape({0, 3}, 2),
                    shape({2, 0, 3}, 2), shape({3, 4}, 0), shape({2, 2, 2, 2, 2, 3}, 2),
                    shape({7, 17}, 9), shape({6, 16}, 16), shape({17, 7}, 17), shape({2, 65}, 3),
                    shape({33, 2}, 2), shape({2, 3}, 65)},
          .medium = {shape({2, 4100}, 2), shape({3, 5}, 1100), shape({700, 3}, 2)},
          .large = {shape({67, 50}, 35), shape({5, 400}, 400)}};
}

// [frames, batch, classes]. Targets have up to half as many labels as there are frames.
Shapes ctc_shapes() {
  return {.tiny = {{{4, 2, 3}}, {{7, 3, 5}}, {{12, 1, 4}}},
          .small = {{{0, 2, 3}},
                    {{3, 0, 2}},
                    {{1, 1, 1}},
                    {{5, 2, 1}},
                    {{1, 4, 2}},
                    {{9, 2, 2}},
                    {{2, 9, 7}},
                    {{8, 2, 33}},
                    {{16, 1, 9}},
                    {{17, 2, 17}},
                    {{33, 1, 40}},
                    {{3, 1, 130}}},
          .medium = {{{70, 2, 6}}, {{3, 1, 4200}}, {{600, 1, 3}}, {{2, 300, 3}}},
          .large = {{{100, 3, 30}}, {{2, 2, 16500}}}};
}

Shapes shapes_for(const OpDecl& op) {
  if (ctc::is_ctc_op(op)) return ctc_shapes();
  if (op.projection >= 0) return head_shapes();
  Shapes shapes = op.has_axis() ? row_shapes() : elementwise_shapes();
  if (std::ranges::count(op.inputs, Domain::kClassIndex, &OperandDecl::domain) > 0 ||
      op.inputs[op.primary].domain == Domain::kLogits || compares_embeddings(op)) {
    // With no classes, there is no valid label to draw, no class to sample and no vector.
    std::erase_if(shapes.small,
                  [](const Shape& shape) { return shape.sizes.size() > 1 && shape.sizes[1] == 0; });
  }
  return shapes;
}

bool has_domain(const OpDecl& op) {
  return std::ranges::any_of(op.inputs,
                             [](const OperandDecl& input) { return input.domain != Domain::kAny; });
}

int most_choices(const OpDecl& op) {
  size_t most = 1;
  for (const OptionDecl& field : op.options.fields()) most = std::max(most, field.choices.size());
  return static_cast<int>(most);
}

class Plan {
 public:
  explicit Plan(uint64_t seed) : random_(seed) {}

  std::vector<Case> take() { return std::move(cases_); }

  Case& add(const Shape& shape, std::optional<Layout> layout) {
    return cases_.emplace_back(
        Case{.shape = shape.sizes,
             .axis = shape.axis,
             .width = shape.width,
             .layout = layout,
             .values = random_.pick({Values::kTypical, Values::kWide, Values::kEdges}),
             .in_place = random_.chance(0.25),
             .seed = static_cast<uint64_t>(random_.below(INT64_MAX))});
  }

  // Leaves out NaN and infinities, since one of them would make a reduced loss NaN and hide every
  // other error.
  Case& add_without_edges(const Shape& shape, std::optional<Layout> layout) {
    Case& added = add(shape, layout);
    if (added.values == Values::kEdges) added.values = Values::kWide;
    return added;
  }

 private:
  Random random_;
  std::vector<Case> cases_;
};

// Seeded by the op's name, so that adding an op does not change the other ops' cases.
uint64_t seed_of(const OpDecl& op, DType dtype) {
  auto seed = static_cast<uint64_t>(dtype);
  for (const char letter : op.name) seed = seed * 131 + letter;
  return seed;
}

}  // namespace

std::vector<Case> cases_for(const OpDecl& op, DType dtype) {
  constexpr std::optional<Layout> kMixed;
  const Shapes shapes = shapes_for(op);
  Plan plan(seed_of(op, dtype));

  const auto draws = 4 * (op.operand_count() + std::ssize(op.options.fields()));
  for (const Shape& shape : shapes.tiny) {
    for (int i = 0; i < draws; ++i) plan.add(shape, i % 2 == 0 ? Layout::kDense : kMixed);
  }
  for (const Shape& shape : shapes.small) {
    plan.add(shape, Layout::kDense).plain = true;
    plan.add(shape, kMixed);
    for (int i = 0; i < kLayoutCount; ++i) plan.add(shape, static_cast<Layout>(i));
  }
  for (const Shape& shape : shapes.medium) {
    plan.add_without_edges(shape, Layout::kDense).plain = true;
    plan.add(shape, kMixed).smallest_chunks = true;
  }
  for (const Shape& shape : shapes.large) plan.add_without_edges(shape, Layout::kDense);

  if (has_domain(op)) {
    for (const auto* group : {&shapes.tiny, &shapes.tiny, &shapes.medium, &shapes.large}) {
      for (const Shape& shape : *group) {
        Case& spec = plan.add(shape, group == &shapes.tiny ? kMixed : Layout::kDense);
        spec.out_of_range = true;
        spec.in_place = spec.seed % 3 != 0;
      }
    }
  }
  // A head's bound grows with its width, its classes and most of its options. In these cases it is
  // tight, so that a small error shows.
  constexpr int kTightCases = 200;
  for (int i = 0; op.projection >= 0 && i < kTightCases; ++i) {
    plan.add({{i % 2 == 0 ? 1 : 6, 2}, -1, 1}, Layout::kDense).values = Values::kTypical;
  }
  if (op.input_count() == 1 && !op.has_axis() && size_of(dtype) == 2) {
    for (int choice = 0; choice < most_choices(op); ++choice) {
      Case& spec = plan.add({{65536}}, Layout::kDense);
      spec.values = Values::kEvery;
      spec.choice = choice;
    }
  }
  return plan.take();
}

}  // namespace oar::conformance
