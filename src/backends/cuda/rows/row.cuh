// A thread's view of its row, or of its part of one. See tiling.h.
//
// Every thread of a block makes the same calls, whether or not it has a row. Classes are numbered
// from the start of the part.
#pragma once

#include "backends/cuda/rows/stats.cuh"
#include "backends/cuda/rows/tiling.h"

namespace oar::cuda {

// A row's elements in shared memory.
template <class S>
struct Line {
  S* data;
  int step;

  OAR_DEVICE Real<Compute<S>> operator[](int j) const { return widen(data[j * step]); }
};

// The same, of any dtype. An absent input's elements are 1.
template <class T>
struct AnyLine {
  const char* data;
  int step;
  DType dtype;
  bool present;

  OAR_DEVICE Real<T> operator[](int j) const {
    return present ? load<T>(data, dtype, j * step) : 1;
  }
};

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

  // Folds this thread's terms, four at a time: that rounds less, and gives the device more to
  // overlap.
  template <class R, class Combine, class Term>
  OAR_DEVICE R fold(R result, Combine combine, Term term) const {
    const int gap = tiling_.team_size;
    int j = member_;
#pragma unroll 1
    for (; j + 3 * gap < readable_; j += 4 * gap) {
      const R first = combine(term(j), term(j + gap));
      result = combine(result, combine(first, combine(term(j + 2 * gap), term(j + 3 * gap))));
    }
#pragma unroll 1
    for (; j < readable_; j += gap) result = combine(result, term(j));
    return result;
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

  // As `measure`, for one or two plain sums of term(j). They travel in two fields of the
  // statistics, which a merge simply adds, since no part has a maximum.
  template <class T, int kCount, class Term>
  OAR_DEVICE bool sum(Array<Real<T>, kCount>& sums, Term term) const {
    static_assert(kCount <= 2);
    Stats<T> stats;
    const bool done = measure(stats, [&] {
      const auto part = reduce(fold(Array<Real<T>, kCount>{}, Add{}, term), Add{});
      return Stats<T>{.target_weight = part.at[0], .target_gap = part.at[kCount - 1]};
    });
    sums.at[kCount - 1] = stats.target_gap;
    sums.at[0] = stats.target_weight;
    return done;
  }

  // output[j] = value(j), an element at a time.
  template <class Value>
  OAR_DEVICE void write_each(const View& output, Value value) const {
    write_around(output, 0, 0, value);
  }

  // output[j] = value(j, lines[j]...), in packets where the output lies as the lines do.
  template <class S, class Value, class... Lines>
  OAR_DEVICE void write(const View& output, Value value, Lines... lines) const {
    char* to = start_of(output, sizeof(S));
    const bool alike = output.dtype == kDTypeOf<S> && is_dense(output) &&
                       (... && (misalignment(lines.data) == misalignment(to)));
    const Body body = alike ? body_of<sizeof(S)>(to, length_) : Body{};
    const auto write_packet = [&](int first, const auto&... inputs) {
      Unpacked<S> results;
#pragma unroll
      for (int i = 0; i < kPacketSize<S>; ++i) {
        results.at[i] = value(first + i, Real<Compute<S>>(inputs.at[i])...).raw;
      }
      store_packet(to + first * sizeof(S), pack<S>(results));
    };
#pragma unroll 1
    for (int j = body.start + member_ * kPacketSize<S>; j < body.start + body.length;
         j += tiling_.team_size * kPacketSize<S>) {
      write_packet(j, unpack<S>(load_packet(lines.data + j))...);
    }
    write_around(output, body.start, body.length, [&](int j) { return value(j, lines[j]...); });
  }

 private:
  // The classes that fill whole, aligned packets.
  struct Body {
    int start;
    int length;
  };

  template <int kSize>
  static OAR_DEVICE Body body_of(const void* address, int length) {
    const int start = lesser(length, (kPacketBytes - misalignment(address)) % kPacketBytes / kSize);
    return {start, (length - start) & -(kPacketBytes / kSize)};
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

  template <class T>
  OAR_DEVICE Stats<T> merge_cluster(const Stats<T>& own) const {
    auto* place = reinterpret_cast<Stats<T>*>(shared_memory() + tiling_.exchange_offset) + slot_;
    if (member_ == 0) *place = own;
    sync_cluster();
    const Stats<T> merged = merge<Real<T>>(
        tiling_.parts,
        [&](int part) { return *static_cast<const Stats<T>*>(in_cluster_block(place, part)); },
        TeamMember{0, 1, nullptr});
    sync_cluster();  // no block may end while another reads it
    return merged;
  }

  template <class Value>
  OAR_DEVICE void write_around(const View& output, int start, int skipped, Value value) const {
    char* to = start_of(output, size_of(output.dtype));
#pragma unroll 1
    for (int i = member_; i < length_ - skipped; i += tiling_.team_size) {
      const int j = i < start ? i : i + skipped;
      store(to, output.dtype, j * output.axis_stride, value(j).raw);
    }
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
  for (int at = body.start * kSize + member_ * kPacketBytes;
       at < (body.start + body.length) * kSize; at += gap * kPacketBytes) {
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
