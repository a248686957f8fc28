// Starts from a valid call of any op, then changes its sizes, layouts, options and context.
#include <oarlock/oarlock.h>

#include <cstring>
#include <map>

#include "api/builtin.h"
#include "api/status.h"
#include "base/error.h"
#include "conformance/inputs/draw.h"
#include "fuzz.h"
#include "runtime/dispatch.h"
#include "view.h"

namespace oar::fuzz {
namespace {

// A model's sizes all differ, so that replacing one wherever it stands keeps the call valid.
constexpr std::array<int64_t, 7> kModelSizes = {4, 6, 10, 1, 3, 7, 9};
constexpr int kModels = 32;

// A valid call without its memory.
struct Model {
  OptionValues options;
  std::vector<std::optional<View>> operands;
};

const Model& model_of(const OpDecl& op, int number) {
  static auto& models = *new std::map<std::pair<int, int>, Model>;
  const auto [entry, is_new] = models.try_emplace({op.index, number});
  if (!is_new) return entry->second;
  const int rank = std::array{2, 1, 3, 2, 3, 2, 1, 4}[number / 4];
  const conformance::Problem problem =
      conformance::draw_problem(builtin_registry(), op, kFloatTypes[number % 4],
                                {.shape = {kModelSizes.data(), rank},
                                 .axis = op.projection >= 0 || number % 3 != 0 ? -1 : 0,
                                 .width = kModelSizes.back(),
                                 .seed = static_cast<uint64_t>(number)});
  entry->second.options = problem.options;
  for (const auto& buffer : problem.operands) {
    std::optional<View>& view = entry->second.operands.emplace_back();
    if (buffer == nullptr) continue;
    const Dims& shape = buffer->tensor().shape;
    view = View{to_dlpack(buffer->dtype()), {shape.begin(), shape.end()}};
  }
  return entry->second;
}

class Call {
 public:
  explicit Call(Choices& choices) : choices_(choices), op_(choices.pick(all_ops())) {
    const Model& model = model_of(op_, choices.below(kModels));
    choose_operands(model);
    choose_options(model.options);
    choose_context();
  }

  oar_status run() {
    size_t needed = 0;
    context_.workspace_query = &needed;
    const oar_status verdict = call();
    if (verdict != OAR_OK) return verdict;
    if (needed > size_t{1} << 22 || work() > kMostElements) return OAR_UNSUPPORTED;
    context_.workspace_query = nullptr;
    choose_workspace(static_cast<int64_t>(needed));
    choose_executor();

    std::vector<std::vector<std::byte>> before;
    for (int i = 0; i < op_.input_count(); ++i) before.push_back(views_[i].contents());
    const oar_status status = call();
    for (int i = 0; i < op_.input_count(); ++i) {
      if ((status == OAR_OK && is_output(views_[i])) || views_[i].contents() == before[i]) continue;
      throw BrokenPromise(concat(op_.name, " changed its input ", op_.inputs[i].name));
    }
    return status;
  }

 private:
  // What each op's C function does.
  oar_status call() const {
    const oar_status status = checked(guarded([&] {
      dispatch(builtin_registry(), op_, &context_, operands_,
               options_ != nullptr ? options_->data() : nullptr);
    }));
    if (status == OAR_OK && must_fail_)
      throw BrokenPromise(op_.name + " accepted a malformed call");
    if (status != OAR_OK && !std::string_view(oar_last_error()).starts_with(op_.name + ": ")) {
      throw BrokenPromise(concat(op_.name, " is not named in: ", oar_last_error()));
    }
    return status;
  }

  void choose_operands(const Model& model) {
    std::map<int64_t, std::vector<int64_t>> replacements;
    for (const int64_t size : kModelSizes) {
      if (size != 1 && choices_.sometimes()) replacements[size] = {choices_.size()};
    }
    if (replacements.contains(4) && choices_.sometimes()) {  // the first size becomes many
      replacements[4].resize(1 + choices_.below(66), 1);
      for (int64_t& size : replacements[4]) size = choices_.sometimes() ? 2 : size;
    }
    views_.reserve(op_.operand_count());
    for (const std::optional<View>& given : model.operands) {
      const std::span<const View> earlier = views_;
      View& view = views_.emplace_back(View{given ? given->dtype : OAR_F32, {}});
      operands_.push_back(given.has_value() != choices_.rarely() ? &view.descriptor : nullptr);
      if (operands_.back() == nullptr) continue;
      for (const int64_t size : given ? given->shape : std::vector<int64_t>()) {
        const std::vector<int64_t>& sizes = replacements.try_emplace(size, 1, size).first->second;
        view.shape.insert(view.shape.end(), sizes.begin(), sizes.end());
      }
      if (choices_.rarely()) view.dtype = any_dtype(choices_);
      if (choices_.rarely()) view.shape.resize(choices_.below(8), 1);
      if (choices_.rarely() && !view.shape.empty()) {
        view.shape[choices_.below(std::ssize(view.shape))] = choices_.integer();
      }
      view.complete(choices_, earlier);
      must_fail_ |= view.malformed;
      if (std::ssize(earlier) >= op_.input_count() && choices_.sometimes()) {  // in place
        const View& input = choices_.pick(earlier);
        if (input.block == nullptr || view.malformed) continue;
        view = input;
      }
      if (choices_.rarely()) view.descriptor.device = {choices_.below(16), choices_.below(3) - 1};
    }
  }

  void choose_options(OptionValues values) {
    const auto size = values.get<int64_t>(0);
    if (size == 0 || choices_.rarely()) return;
    for (const OptionDecl& field : op_.options.fields()) {
      const bool is_real = field.kind >= OptionDecl::Kind::kReal;
      if (field.name == "gradient_sampling" ? choices_.below(2) == 0 : choices_.byte() < 232) {
        continue;
      }
      is_real ? values.set(field.offset, choices_.real())
              : values.set(field.offset, choices_.integer());
    }
    // The struct is only as long as it says, unless it says more than the library may read.
    const int64_t claimed = choices_.rarely() ? choices_.integer() : size;
    values.set(0, claimed);
    must_fail_ |= claimed < 8 || claimed > size;
    options_ = std::make_unique<Block>(std::clamp<int64_t>(claimed, 8, size));
    std::memcpy(options_->data(), values.bytes.data(), options_->size());
  }

  // A device is always named, so that no plug-in is ever handed host memory as its own.
  void choose_context() {
    context_.device = choices_.byte() >= 240 ? "reference" : "cpu";
    if (choices_.rarely()) {
      context_.device = choices_.pick({"", "cpu:0", "cpu:1", "cpu:", ":", "cpu:99999999999", "x"});
    }
    if (choices_.sometimes() && context_.device == std::string_view("cpu")) {
      context_.provider = choices_.rarely() ? choices_.pick({"", "avx2", "neon"}) : "baseline";
    }
    if (choices_.rarely()) context_.struct_size = choices_.integer();
    must_fail_ |= context_.struct_size != sizeof context_ &&
                  context_.struct_size != offsetof(oar_context, flags);
  }

  void choose_workspace(int64_t needed) {
    const int64_t bytes =
        choices_.rarely() ? std::max<int64_t>(needed - choices_.byte(), 0) : needed;
    const int lead = choices_.below(64);
    workspace_ = std::make_shared<Block>(lead + bytes);
    std::fill_n(workspace_->data(), workspace_->size(), std::byte{0xFF});
    if (choices_.rarely()) {
      const std::shared_ptr<Block>& shared = choices_.pick(views_).block;
      if (shared != nullptr && shared->size() >= lead + bytes) workspace_ = shared;
    }
    context_.workspace = choices_.rarely() ? nullptr : workspace_->data() + lead;
    context_.workspace_bytes = bytes;
    must_fail_ |= needed > 0 && (bytes < needed || context_.workspace == nullptr);
  }

  // On this thread, so that an input always does the same.
  void choose_executor() {
    executor_.parallel_for = [](void*, int64_t count, oar_task_fn task, void* argument) {
      for (; count > 0; --count) task(count - 1, count, argument);
    };
    if (choices_.rarely()) executor_.parallel_for = nullptr;
    if (choices_.rarely()) executor_.struct_size = choices_.integer();
    context_.executor = &executor_;
    must_fail_ |= executor_.parallel_for == nullptr || executor_.struct_size != sizeof executor_;
  }

  // A call without any elements must be quick, whatever its other sizes.
  double work() const {
    const auto is_idle = [](const View& view) { return view.block == nullptr || view.is_empty(); };
    if (std::ranges::all_of(views_, is_idle)) return 0;
    double most = 0;
    for (const View& view : views_) {
      const bool is_sparse = view.block != nullptr && view.block->size() > 1 << 20;
      most = std::max(most, view.extent() * (is_sparse ? 128 : 1));
    }
    if (op_.projection < 0) return most;
    const double classes = std::max(static_cast<double>(views_[op_.projection].shape[0]), 1.0);
    return std::max(most, views_[op_.primary].extent() * classes / 4);
  }

  bool is_output(const View& input) const {
    return std::ranges::any_of(std::span(views_).subspan(op_.input_count()), [&](const View& view) {
      return view.block != nullptr && !view.is_empty() && !input.is_empty() &&
             view.block == input.block && view.first_element() == input.first_element() &&
             view.shape == input.shape;
    });
  }

  Choices& choices_;
  const OpDecl& op_;
  std::vector<View> views_;  // without a block where the operand is absent
  std::vector<const oar_tensor*> operands_;
  std::unique_ptr<Block> options_;
  std::shared_ptr<Block> workspace_;
  oar_executor executor_ = {sizeof(oar_executor), nullptr, nullptr};
  oar_context context_ = OAR_CONTEXT_INIT;
  bool must_fail_ = false;
};

}  // namespace

oar_status call_an_op(Choices& choices) { return Call(choices).run(); }

oar_status checked(oar_status status) {
  if (status == OAR_OK) return status;
  const std::string message = oar_last_error();
  const bool explains = message.find("expected") != std::string::npos || status == OAR_UNSUPPORTED;
  if (status < OAR_INTERNAL_ERROR && explains) return status;
  throw BrokenPromise(concat("status ", static_cast<int>(status), ": ", message));
}

}  // namespace oar::fuzz
