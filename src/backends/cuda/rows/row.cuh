// A thread's view of its row, or of its part of one. See tiling.h.
//
// Every thread of a block makes the same calls, whether or not it has a row. Classes are numbered
// from the start of the part.
#pragma once

#include "backends/cuda/rows/line.cuh"
#include "backends/cuda/rows/stats.cuh"
#include "backends/cuda/rows/tiling.h"

namespace oar::cuda {

// What a logit of type S adds to its row's `maxima` and `others`.
template <class S, class V>
OAR_DEVICE Array<V, 2> sum_terms(V logit, V max) {
  const auto one = SoftmaxStats<V>::of_logit(logit, max, exponential<S>(logit - max));
  return {one.maxima, one.others};
}

class Row {
 public:
  OAR_DEVICE explicit Row(const Tiling& tiling) : tiling_(tiling) {
    const int thread = static_cast<int>(threadIdx.x);
    const int inner = tiling.across ? tiling.rows : tiling.team_size;
    const int low = thread & (inner - 1);
    const int high = thread >> (__ffs(inner) - 1);
    slot_ = tiling.across ? low : high;
    member_ = tiling.across ? high : low;
    const unsigned tile = tiling.parts == 1 ? blockIdx.x : blockIdx.x / tiling.parts;
    part_ = static_cast<int>(blockIdx.x - tile * tiling.parts);
    index_ = int64_t{tile} * tiling.rows + slot_;
    position_ = tiling.loop.locate(exists() ? index_ : 0);
    const int64_t left = exists() ? tiling.loop.axis_size - first_class() : 0;
    length_ = static_cast<int>(greater<int64_t>(lesser<int64_t>(left, tiling.part_length), 0));
    readable_ = length_;
  }

  OAR_DEVICE bool exists() const { return index_ < tiling_.loop.count; }
  OAR_DEVICE int64_t index() const { return index_; }
  OAR_DEVICE int64_t classes() const { return tiling_.loop.axis_size; }
  OAR_DEVICE int length() const { return length_; }
  // One thread of each row does, and writes the row's single results.
  OAR_DEVICE bool leads() const {
    return exists() && member_ == 0 && part_ == 0 && tiling_.phase != Phase::kMeasure;
  }
  OAR_DEVICE int64_t offset(const View& view) const { return view.offset(position_); }

  // A class of the whole row as one of this part, or -1.
  OAR_DEVICE int find(int64_t row_class) const {
    const int64_t j = row_class - first_class();
    return j >= 0 && j < readable_ ? static_cast<int>(j) : -1;
  }
  // Whether this thread's sweeps visit a class that `find` has given.
  OAR_DEVICE bool visits(int j) const { return j >= 0 && (j & (tiling_.team_size - 1)) == member_; }

  // For a row whose values do not matter: nothing of it is read or swept.
  OAR_DEVICE void skip_reading() { readable_ = 0; }

  // Copies the first kCount streams, whose elements are of type S, into shared memory.
  template <class S, int kCount = 1>
  OAR_DEVICE void read() const {
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) start_reading<sizeof(S)>(tiling_.streams[i]);
    finish_reading();
  }

  OAR_DEVICE void read_any() const {
#pragma unroll 1
    for (const Stream& stream : tiling_.streams) {
      switch (stream.view ? size_of(stream.view.dtype) : 0) {
        case 1: start_reading<1>(stream); break;
        case 2: start_reading<2>(stream); break;
        case 4: start_reading<4>(stream); break;
        case 8: start_reading<8>(stream); break;
        default: break;
      }
    }
    finish_reading();
  }

  template <class S>
  OAR_DEVICE Line<S> line(int stream) const {
    return {reinterpret_cast<S*>(copy_of(tiling_.streams[stream], sizeof(S))), step()};
  }

  template <class T>
  OAR_DEVICE AnyLine<T> any_line(int stream) const {
    const View& view = tiling_.streams[stream].view;
    return {copy_of(tiling_.streams[stream], size_of(view.dtype)), step(), view.dtype,
            view.present};
  }

  // Keeps value(j), for the thread that visits j and no other.
  template <class T, class Value>
  OAR_DEVICE Line<T> cache(Value value) const {
    const Line<T> line = {reinterpret_cast<T*>(copy_of(tiling_.cache, 0)), step()};
#pragma unroll 1
    for (int j = member_; j < readable_; j += tiling_.team_size) {
      line.data[j * line.step] = value(j).raw;
    }
    return line;
  }

  // Folds this thread's terms, from class `first` on, four at a time: that rounds less, and gives
  // the device more to overlap.
  template <class R, class Combine, class Term>
  OAR_DEVICE R fold(R result, Combine combine, Term term, int first = 0) const {
    const int gap = tiling_.team_size;
    int j = first + member_;
#pragma unroll 1
    for (; j + 3 * gap < readable_; j += 4 * gap) {
      const R pair = combine(term(j), term(j + gap));
      result = combine(result, combine(pair, combine(term(j + 2 * gap), term(j + 3 * gap))));
    }
#pragma unroll 1
    for (; j < readable_; j += gap) result = combine(result, term(j));
    return result;
  }

  // This thread's share of the sum of term(lines[j]...), for lines that `read` has filled. The
  // packets go by class and not by address, so alignment does not change the order of the sum.
  template <class S, class Term, class... Lines>
  OAR_DEVICE auto sum_in_packets(Term term, Lines... lines) const {
    decltype(term(lines[0]...)) sum = {};
    const int packed = sweeps_packets<S>() ? readable_ & -kPacketSize<S> : 0;
    const auto add = [&](int, const auto&... inputs) {
      sum = sum + pairwise_sum<kPacketSize<S>>(term, inputs...);
    };
    sweep<S>({0, packed}, add, lines...);
    const auto term_at = [&](int j) { return term(lines[j]...); };
    return fold(sum, Add{}, term_at, packed);
  }

  // Over the team. A value has at most kMostReduced numbers.
  template <class R, class Combine>
  OAR_DEVICE R reduce(const R& value, Combine combine) const {
    return team().reduce(value, combine, shared_memory() + tiling_.scratch_offset);
  }

  template <class S>
  OAR_DEVICE Real<Compute<S>> max_of(Line<S> line) const {
    const Real<Compute<S>> none = -kInfinity;
    return reduce(fold(none, Max{}, [&](int j) { return line[j]; }), Max{});
  }

  // The same for a line that `read` has filled. Order does not matter here, so packets go by
  // address.
  template <class S>
  OAR_DEVICE Real<Compute<S>> max_in_packets(Line<S> line) const {
    const Body body = sweeps_packets<S>() ? body_of<sizeof(S)>(line.data, readable_) : Body{};
    PacketMax<S> packed;
#pragma unroll 2
    for (int j = body.start + member_ * kPacketSize<S>; j < body.end();
         j += tiling_.team_size * kPacketSize<S>) {
      packed.add(load_packet(line.data + j));
    }
    Real<Compute<S>> max = packed.value();
#pragma unroll 1
    for (int j = member_; j < body.start; j += tiling_.team_size) max = Max{}(max, line[j]);
    const auto element = [&](int j) { return line[j]; };
    return reduce(fold(max, Max{}, element, body.end()), Max{});
  }

  // Gives the team the whole row's statistics, from measure_part(), which gives those of its own
  // part. Returns false if the row is so long that a later launch must do the rest.
  template <class T, class MeasurePart>
  OAR_DEVICE bool measure(Stats<T>& stats, MeasurePart measure_part) const {
    if (tiling_.phase == Phase::kFinish) {
      if (exists()) stats = convert<Real<T>>(tiling_.stats[index_]);
      return true;
    }
    stats = measure_part();
    if (tiling_.phase == Phase::kCluster) stats = merge_cluster(stats);
    if (tiling_.phase != Phase::kMeasure) return true;
    if (exists() && member_ == 0) {
      tiling_.stats[index_ * tiling_.parts + part_] = convert<Real<double>>(stats);
    }
    return false;
  }

  // As `measure`, for one or two plain sums of term(j).
  template <class T, int kCount, class Term>
  OAR_DEVICE bool sum(Array<Real<T>, kCount>& sums, Term term) const {
    return sum_shares(sums, [&] { return fold(Array<Real<T>, kCount>{}, Add{}, term); });
  }

  // The same, where share() gives this thread's sums. They travel in two fields of the statistics,
  // which a merge simply adds, since no part has a maximum.
  template <class T, int kCount, class Share>
  OAR_DEVICE bool sum_shares(Array<Real<T>, kCount>& sums, Share share) const {
    static_assert(kCount <= 2);
    Stats<T> stats;
    const bool done = measure(stats, [&] {
      const auto part = reduce(share(), Add{});
      return Stats<T>{.target_weight = part.at[0], .target_gap = part.at[kCount - 1]};
    });
    sums.at[kCount - 1] = stats.target_gap;
    sums.at[0] = stats.target_weight;
    return done;
  }

  // output[j] = value(j), an element at a time.
  template <class Value>
  OAR_DEVICE void write_each(const View& output, Value value) const {
    char* to = start_of(output, size_of(output.dtype));
#pragma unroll 1
    for (int j = member_; j < length_; j += tiling_.team_size) {
      store(to, output.dtype, j * output.axis_stride, value(j).raw);
    }
  }

  // output[j] = value(j, lines[j]...), in packets if the output is dense. Its type is S, or float32
  // in place of a 16-bit S.
  template <class S, class Value, class... Lines>
  OAR_DEVICE void write(const View& output, Value value, Lines... lines) const {
    const Output<S> to = output_of<S>(output);
    const Body body = body_to_write(output, to);
    if (to.is_wider) {
      write_body<S, Compute<S>>(to.data, body, value, lines...);
    } else {
      write_body<S, S>(to.data, body, value, lines...);
    }
#pragma unroll 1
    for (int i = member_; i < length_ - body.length; i += tiling_.team_size) {
      const int j = i < body.start ? i : i + body.length;
      to.store_value(j * output.axis_stride, value(j, lines[j]...));
    }
  }

  // After `write`, sets output[j] = value for a class that `find` has given. The thread that wrote
  // it does this too, so no barrier is needed, and the loop needs no test for that class.
  template <class S>
  OAR_DEVICE void rewrite(const View& output, int j, Real<Compute<S>> value) const {
    const Output<S> to = output_of<S>(output);
    const Body body = body_to_write(output, to);
    const int turn = j < body.start   ? j
                     : j < body.end() ? (j - body.start) / kPacketSize<S>
                                      : j - body.length;
    if (visits(turn)) to.store_value(j * output.axis_stride, value);
  }

 private:
  // The classes that fill whole packets.
  struct Body {
    int start;
    int length;

    OAR_DEVICE int end() const { return start + length; }
  };

  // Those that are aligned.
  template <int kSize>
  static OAR_DEVICE Body body_of(const void* address, int length) {
    const int start = lesser(length, (kPacketBytes - misalignment(address)) % kPacketBytes / kSize);
    return {start, (length - start) & -(kPacketBytes / kSize)};
  }

  template <class S>
  OAR_DEVICE Output<S> output_of(const View& view) const {
    const bool is_wider = sizeof(S) == 2 && view.dtype == DType::kF32;
    return {start_of(view, is_wider ? 4 : sizeof(S)), is_wider};
  }

  template <class S>
  OAR_DEVICE Body body_to_write(const View& view, Output<S> to) const {
    if (!is_dense(view)) return {};
    const Body body =
        to.is_wider ? body_of<4>(to.data, length_) : body_of<sizeof(S)>(to.data, length_);
    return {body.start, body.length & -kPacketSize<S>};
  }

  template <class S, class Stored, class Value, class... Lines>
  OAR_DEVICE void write_body(char* output, Body body, Value value, Lines... lines) const {
    char* to = output + body.start * static_cast<int>(sizeof(Stored));
    const auto write_packet = [&](int offset, const auto&... inputs) {
      const int first = body.start + offset / static_cast<int>(sizeof(S));
      Unpacked<S> results;
#pragma unroll
      for (int i = 0; i < kPacketSize<S>; ++i) {
        results.at[i] = value(first + i, Real<Compute<S>>(inputs.at[i])...).raw;
      }
      if constexpr (std::is_same_v<S, Stored>) {
        store_packet(to + offset, pack<S>(results));
      } else {
        const auto halves = bit_cast<Array<Packet, 2>>(results);
        store_packet(to + 2 * offset, halves.at[0]);
        store_packet(to + 2 * offset + kPacketBytes, halves.at[1]);
      }
    };
    sweep<S>(body, write_packet, lines...);
  }

  // float64 is limited by its arithmetic, and packets of two would make its sums round more.
  template <class S>
  OAR_DEVICE bool sweeps_packets() const {
    return sizeof(S) < 8 && !tiling_.across;
  }

  // Calls visit(bytes from the body's start, a packet's values from each line) for this thread's
  // packets.
  template <class S, class Visit, class... Lines>
  OAR_DEVICE void sweep(Body body, Visit visit, Lines... lines) const {
    for_each_packet(member_ * kPacketBytes, body.length * static_cast<int>(sizeof(S)),
                    tiling_.team_size * kPacketBytes, visit,
                    PacketReader<S>(lines.data + body.start)...);
  }

  OAR_DEVICE Team team() const { return {tiling_.across ? tiling_.rows : 1, tiling_.team_size}; }
  OAR_DEVICE int step() const { return team().stride; }
  OAR_DEVICE int64_t first_class() const { return int64_t{part_} * tiling_.part_length; }
  OAR_DEVICE bool is_dense(const View& view) const {
    return !tiling_.across && view.axis_stride == 1;
  }

  OAR_DEVICE char* start_of(const View& view, int size) const {
    return view.data + (offset(view) + first_class() * view.axis_stride) * size;
  }

  OAR_DEVICE char* copy_of(const Stream& stream, int size) const {
    const int shift = is_dense(stream.view) ? misalignment(start_of(stream.view, size)) : 0;
    return shared_memory() + (stream.offset + slot_ * stream.pitch + shift);
  }

  template <int kSize>
  OAR_DEVICE void start_reading(const Stream& stream) const;

  OAR_DEVICE void finish_reading() const {
    wait_for_copies();
    if (team().spans_warps()) {
      __syncthreads();
    } else {
      __syncwarp();
    }
  }

  // Only the first warp reads the other blocks and merges. Where it has one row, a lane takes each
  // part; where it has 32, a lane takes each row.
  template <class T>
  OAR_DEVICE Stats<T> merge_cluster(const Stats<T>& own) const {
    auto* part = reinterpret_cast<Stats<T>*>(shared_memory() + tiling_.exchange_offset) + slot_;
    Stats<T>* whole = part + tiling_.rows;
    if (member_ == 0) *part = own;
    sync_cluster();
    if (member_ < (tiling_.across ? 1 : kWarpSize)) {
      const int lanes = tiling_.across ? 1 : tiling_.parts;
      const Stats<T> merged = merge<Real<T>>(
          tiling_.parts,
          [&](int block) { return *static_cast<const Stats<T>*>(in_cluster_block(part, block)); },
          TeamMember{member_ & (lanes - 1), lanes, nullptr});
      if (member_ == 0) *whole = merged;
    }
    sync_cluster();  // this also keeps a block from ending while another reads it
    return *whole;
  }

  const Tiling& tiling_;
  Position position_;
  int64_t index_;
  int slot_;  // in the tile
  int member_;
  int part_;
  int length_;
  int readable_;
};

// Only the copies go by address. The sweeps go by class, so alignment changes no sum's order.
template <int kSize>
OAR_DEVICE void Row::start_reading(const Stream& stream) const {
  const char* from = start_of(stream.view, kSize);
  char* to = copy_of(stream, kSize);
  const int gap = tiling_.team_size;
  const Body body = is_dense(stream.view) ? body_of<kSize>(from, readable_) : Body{};
#pragma unroll 2
  for (int at = body.start * kSize + member_ * kPacketBytes; at < body.end() * kSize;
       at += gap * kPacketBytes) {
    copy_async<kPacketBytes>(to + at, from + at);
  }

  const int rest = readable_ - body.length;
  const auto class_of = [&](int i) { return i < body.start ? i : i + body.length; };
  const auto source = [&](int i) { return from + class_of(i) * stream.view.axis_stride * kSize; };
  const auto target = [&](int i) { return to + class_of(i) * step() * kSize; };
  if constexpr (kSize >= 4) {
#pragma unroll 1
    for (int i = member_; i < rest; i += gap) copy_async<kSize>(target(i), source(i));
  } else {
    // These go through registers, so several loads start before the first store waits.
    using Bits = std::conditional_t<kSize == 2, uint16_t, uint8_t>;
    constexpr int kBatch = 8;
#pragma unroll 1
    for (int first = member_; first < rest; first += kBatch * gap) {
      Bits batch[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const int i = first + k * gap;
        batch[k] = i < rest ? *reinterpret_cast<const Bits*>(source(i)) : 0;
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const int i = first + k * gap;
        if (i < rest) *reinterpret_cast<Bits*>(target(i)) = batch[k];
      }
    }
  }
}

}  // namespace oar::cuda
