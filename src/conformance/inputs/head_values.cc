// The head's inputs, drawn together so that their product gives logits of every kind.
#include <cmath>

#include "conformance/inputs/values.h"

namespace oar::conformance {
namespace {

int64_t width_of(const Buffer& buffer) { return buffer.tensor().shape[buffer.tensor().rank() - 1]; }

// Fills one token's vector. It does nothing to a broadcast buffer, where tokens share their memory.
void overwrite(Buffer* buffer, int64_t token, double value) {
  if (buffer == nullptr || overlaps_itself(buffer->layout())) return;
  const int64_t width = width_of(*buffer);
  for (int64_t d = 0; d < width; ++d) buffer->set(token * width + d, value);
}

}  // namespace

void ValueSource::fill_head(const Operands& operands, int64_t tokens) {
  const auto find = [&](Role role) {
    const int operand = forward_.find_operand(role);
    return operand < 0 ? nullptr : operands[operand].get();
  };
  for (int64_t token = 0; token < tokens; ++token) {
    top_classes_.push_back(random_.below(std::max<int64_t>(classes_, 1)));
  }
  fill_layer(*find(Role::kInput), *find(Role::kLinearWeight));
  if (Buffer* input = find(Role::kTeacherInput)) fill_layer(*input, *find(Role::kTeacherWeight));
  if (Buffer* bias = find(Role::kLinearBias)) fill_logits(*bias);
  if (Buffer* bias = find(Role::kTeacherBias)) fill_logits(*bias);
  if (Buffer* logprobs = find(Role::kTeacherLogprobs)) fill_logits(*logprobs);
  // A student that has nearly learnt its teacher.
  Buffer* teacher = find(Role::kTeacherInput);
  if (teacher != nullptr && width_of(*teacher) == width_of(*find(Role::kInput)) &&
      random_.chance(0.6)) {
    fill_near(*find(Role::kInput), random_.pick({0.0, 1e-4, 1e-3, 1e-2}), *teacher);
    fill_near(*find(Role::kLinearWeight), 0, *find(Role::kTeacherWeight));
    Buffer* bias = find(Role::kTeacherBias);
    if (bias != nullptr && find(Role::kLinearBias) != nullptr) {
      fill_near(*find(Role::kLinearBias), 0, *bias);
    }
  }
  if (Buffer* indices = find(Role::kTeacherIndices)) fill_classes(*indices, 0, nullptr);
  if (Buffer* support = find(Role::kSupport)) fill_classes(*support, 0.2, nullptr);
  if (Buffer* candidates = find(Role::kCandidates)) {
    fill_classes(*candidates, 0.2, find(Role::kSupport));
  }
  for (const Role role : {Role::kTarget, Role::kWeight, Role::kDivisor, Role::kMask}) {
    if (Buffer* buffer = find(role)) fill(forward_.inputs[forward_.find_operand(role)], *buffer);
  }

  const Buffer* target = find(Role::kTarget);
  const Buffer* mask = find(Role::kMask);
  for (int64_t token = 0; spec_.values != Values::kTypical && token < tokens; ++token) {
    const bool kept = target != nullptr ? target->get(token) != static_cast<double>(ignore_index_)
                                        : mask == nullptr || mask->get(token) != 0;
    if (kept) continue;
    for (const Role role : {Role::kInput, Role::kTeacherInput, Role::kTeacherLogprobs}) {
      overwrite(find(role), token, random_.pick({kNan, kNan, kInf}));
    }
    for (const Role role : {Role::kTeacherIndices, Role::kCandidates, Role::kSupport}) {
      overwrite(find(role), token, 255);
    }
  }
}

void ValueSource::fill_near(const Buffer& model, double distance, Buffer& buffer) {
  for (int64_t i = 0; i < buffer.size(); ++i) {
    store(buffer, i, model.get(i) * (1 + distance * random_.uniform(-1, 1)));
  }
}

// Fills a list of classes for each token. Most come from the same token's `favourites`, if any.
void ValueSource::fill_classes(Buffer& list, double padding, const Buffer* favourites) {
  const bool is_narrow = list.dtype() == DType::kU8;
  const int64_t choices = favourites != nullptr ? width_of(*favourites) : 0;
  for (int64_t i = 0; i < list.size(); ++i) {
    const int64_t token = i / width_of(list);
    int64_t index =
        random_.chance(0.2) ? top_classes_[token] : random_.below(std::max<int64_t>(classes_, 1));
    if (choices > 0 && random_.chance(0.9)) {
      const double favourite = favourites->get(token * choices + random_.below(choices));
      if (favourite >= 0) index = static_cast<int64_t>(favourite);
    }
    if (!is_narrow && random_.chance(padding)) index = kPadding;
    list.set(i, static_cast<double>(is_narrow ? index & 0xFF : index));
  }
}

// Rows of the weight have a length of about 1. A token may point along one of them, which makes it
// confident of that class.
void ValueSource::fill_layer(Buffer& input, Buffer& weight) {
  const int64_t width = width_of(input);
  if (width == 0) return;
  const double reach = std::sqrt(3 / static_cast<double>(width));
  for (int64_t i = 0; i < weight.size(); ++i) store(weight, i, random_.uniform(-reach, reach));
  for (int64_t token = 0; token < std::ssize(top_classes_); ++token) {
    const int64_t kind = spec_.values == Values::kTypical ? 0 : random_.below(6);
    const double gain = random_.uniform(10, kind == 1 ? 40 : exp_range(dtype_));
    for (int64_t d = 0; d < width; ++d) {
      double value = random_.uniform(-2, 2);
      if (kind == 1 || kind == 2) {
        value = classes_ > 0 ? gain * weight.get(top_classes_[token] * width + d) : 0;
      }
      store(input, token * width + d, kind == 3 ? value * 1e-3 : value);
    }
    if (edge(0.1)) overwrite(&input, token, 0);
    if (edge(0.05)) input.set(token * width + random_.below(width), kNan);
  }
}

// Fills a tensor that holds logits, or is added to them, in rows along its last axis.
void ValueSource::fill_logits(Buffer& buffer) {
  const int64_t width = width_of(buffer);
  for (int64_t first = 0; first < buffer.size(); first += width) {
    const int64_t kind = spec_.values == Values::kTypical ? 0 : random_.below(5);
    const double offset = kind == 1 ? random_.sign() * 1000 : 0;
    const int64_t masked = kind == 2 ? random_.below(width) : (edge(0.05) ? width : 0);
    for (int64_t j = 0; j < width; ++j) {
      // The maximum rises from each block of classes to the next.
      const double rise = kind == 3 ? 30 * static_cast<double>(j) / static_cast<double>(width) : 0;
      store(buffer, first + j, j < masked ? -kInf : offset + rise + random_.uniform(-2, 2));
    }
    if (edge(0.2)) buffer.set(first + random_.below(width), random_.pick({kNan, kInf, -kInf}));
  }
}

}  // namespace oar::conformance
