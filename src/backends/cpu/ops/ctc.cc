#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/ctc.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include <atomic>

#include "backends/cpu/ctc/sequence-inl.h"
#include "backends/cpu/tasks.h"
#include "platform/cpu_budget.h"
#include "platform/thread_pool.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

using oar::ctc::Batch;

// An executor does not say how many threads it has, so the workspace has a slot for each that could
// run at once. A slot that no thread uses is never touched.
int64_t most_threads() {
  static const int64_t count = std::min(available_processors(), kMaxThreads);
  return count;
}

struct Workspace {
  Workspace(const Batch& batch, std::byte* block)
      : slots(std::min(batch.size(), most_threads())),
        shares_frames(batch.size() < most_threads() && batch.classes() >= kLongRow),
        frames(batch.has_logits ? batch.frames() : 0) {
    if (slots == 0) return;
    ctc::Arena one_slot;
    const ctc::Scratch counted(one_slot, scratch_sizes(batch, batch.label_room()));
    slot_bytes = one_slot.used();
    ctc::Arena arena(block);
    earlier_labels = arena.take<int64_t>(batch.size());
    losses = arena.take<double>(batch.size());
    others = arena.take<OtherClasses>(slots * frames);
    scratch = arena.take<std::byte>(slots * slot_bytes);
    bytes = arena.used();
  }

  // From this many classes on, the rows take longer than the lattice.
  static constexpr int64_t kLongRow = 512;

  int64_t slots;
  // Whether there are too few sequences for the threads, which then share each one's rows first.
  bool shares_frames;
  int64_t frames;  // of `others`, for each slot, or if frames are shared for each sequence
  int64_t slot_bytes = 0;
  int64_t bytes = 0;
  int64_t* earlier_labels = nullptr;
  double* losses = nullptr;
  OtherClasses* others = nullptr;
  std::byte* scratch = nullptr;
};

class CtcCall {
 public:
  CtcCall(const KernelCall& call, const Batch& batch)
      : executor_(call.executor), batch_(batch), workspace_(batch, call.workspace.data()) {}

  void run() const {
    double cost = 0;
    for (int64_t n = 0, earlier = 0; n < batch_.size(); ++n) {
      workspace_.earlier_labels[n] = earlier;
      const Batch::Sequence sequence = batch_.sequence(n, earlier);
      earlier += sequence.labels;
      cost += static_cast<double>(batch_.frames()) *
              static_cast<double>(batch_.classes() + kFrameCost + kLabelCost * sequence.labels);
    }
    for (int64_t n = 0; workspace_.shares_frames && n < batch_.size(); ++n) share_frames(n);
    if (workspace_.slots > 0) run_sequences(cost);
    if (batch_.loss != nullptr) write_loss();
  }

 private:
  // In the units of Work.
  static constexpr int64_t kFrameCost = 200;
  static constexpr int64_t kLabelCost = 10;

  bool is_reduced() const { return batch_.options.reduction != OAR_REDUCTION_NONE; }

  // What the reduction divides a sequence's loss by, before it divides by the batch's size.
  double divisor(int64_t n) const {
    if (batch_.options.reduction != OAR_REDUCTION_MEAN) return 1;
    return static_cast<double>(std::max<int64_t>(batch_.sequence(n, 0).labels, 1));
  }

  double batch_divisor() const {
    return batch_.options.reduction == OAR_REDUCTION_MEAN ? static_cast<double>(batch_.size()) : 1;
  }

  CtcSequence open(int64_t n, int64_t slot) const {
    const Tensor* given = batch_.upstream;
    const double upstream =
        given == nullptr ? 1 : load_element(given->element(is_reduced() ? 0 : n), given->dtype);
    return {batch_, batch_.sequence(n, workspace_.earlier_labels[n]),
            upstream / (divisor(n) * batch_divisor()),
            ctc::Arena(workspace_.scratch + slot * workspace_.slot_bytes),
            workspace_.others + (workspace_.shares_frames ? n : slot) * workspace_.frames};
  }

  void share_frames(int64_t n) const {
    const CtcSequence sequence = open(n, 0);
    const Work work = {batch_.frames(), batch_.classes(), Subnormals::kMayFlush};
    sum_over_tasks(executor_, work, [&](int64_t begin, int64_t end) HWY_ATTR {
      sequence.prepare(begin, end);
      return 0.0;
    });
  }

  // Sequences differ in length, so each task takes the next when it is free. No result depends on
  // which task that is.
  void run_sequences(double cost) const {
    std::atomic<int64_t> next = 0;
    const double slot_cost = std::min(cost / static_cast<double>(workspace_.slots), 0x1p40);
    const Work work = {workspace_.slots, static_cast<int64_t>(slot_cost), Subnormals::kMayFlush};
    sum_over_tasks(executor_, work, [&](int64_t slot, int64_t /*end*/) HWY_ATTR {
      for (int64_t n = next++; n < batch_.size(); n = next++) {
        const CtcSequence sequence = open(n, slot);
        if (!workspace_.shares_frames) sequence.prepare(0, batch_.frames());
        workspace_.losses[n] = sequence.finish();
      }
      return 0.0;
    });
  }

  void write_loss() const {
    const Tensor& loss = *batch_.loss;
    head::CompensatedSum total;
    for (int64_t n = 0; n < batch_.size(); ++n) {
      total += workspace_.losses[n] / divisor(n);
      if (!is_reduced()) store_element(loss.element(n), loss.dtype, workspace_.losses[n]);
    }
    if (is_reduced()) store_element(loss.data, loss.dtype, total.value() / batch_divisor());
  }

  const oar_executor& executor_;
  const Batch& batch_;
  Workspace workspace_;
};

oar_status run(const KernelCall& call) {
  oar::ctc::check_sequences(call.arguments);
  const FloatMode mode(Subnormals::kKeep);
  const Batch batch(call.arguments);
  CtcCall(call, batch).run();
  return OAR_OK;
}

size_t workspace_bytes(const Arguments& arguments) {
  return Workspace(Batch(arguments), nullptr).bytes;
}

void add_ctc(std::vector<Kernel>& kernels) {
  for (const char* op :
       {"ctc_loss", "ctc_loss_grad", "ctc_loss_with_logits", "ctc_loss_with_logits_grad"}) {
    for (const DType dtype : kFloatTypes) {
      kernels.push_back({op, dtype, LoopShape::kStrided, run, workspace_bytes});
    }
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kCtc = OAR_FOR_EACH_TARGET(add_ctc);
}  // namespace oar::cpu
#endif
