// scale_gradient. Its usual call, in place with an upstream of 1, must cost next to nothing. So the
// grid is small whatever the size, and each warp takes a tile of a line at a time.
#include <algorithm>

#include "backends/cuda/ops/families.h"
#include "backends/cuda/primitives/packet.cuh"

namespace oar::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int64_t kMostBlocks = 2048;
constexpr int kLanePackets = 4;

template <class S>
constexpr int kTileSize = kWarpSize* kLanePackets* kPacketSize<S>;

struct Scaling {
  Loop loop;
  View x;
  View upstream;
  View mask;
  View y;
  bool in_place;
  bool has_one_mask;  // for all elements
  int64_t tiles_in_line;
  int64_t tiles;

  OAR_DEVICE bool keeps(int64_t offset) const { return !mask || mask.data[offset] != 0; }
};

// All of a lane's loads come before its stores, which in place the compiler could not arrange.
template <class S>
OAR_DEVICE void scale_packets(const S* from, S* to, int length, Compute<S> factor, bool kept) {
  const int first = static_cast<int>(threadIdx.x % kWarpSize) * kPacketSize<S>;
  Packet packets[kLanePackets] = {};
#pragma unroll
  for (int k = 0; k < kLanePackets; ++k) {
    const int j = first + k * kWarpSize * kPacketSize<S>;
    if (kept && j < length) packets[k] = load_packet(from + j);
  }
#pragma unroll
  for (int k = 0; k < kLanePackets; ++k) {
    const int j = first + k * kWarpSize * kPacketSize<S>;
    Unpacked<S> values = unpack<S>(packets[k]);
#pragma unroll
    for (Compute<S>& value : values.at) value *= kept ? factor : 1;
    if (j < length) store_packet(to + j, pack<S>(values));
  }
}

template <class S>
OAR_DEVICE void scale_tile(const Scaling& op, int64_t tile, Compute<S> factor, bool unchanged) {
  const int64_t line = tile / op.tiles_in_line;
  const int64_t first = (tile - line * op.tiles_in_line) * kTileSize<S>;
  const Position position = op.loop.locate(line * op.loop.sizes[0] + first);
  const int64_t mask_offset = op.mask.offset(position);
  const bool has_one_mask = op.mask.strides[0] == 0;
  const bool kept = op.keeps(mask_offset);
  if (unchanged && has_one_mask && kept) return;

  const S* from = reinterpret_cast<const S*>(op.x.data) + op.x.offset(position);
  S* to = reinterpret_cast<S*>(op.y.data) + op.y.offset(position);
  const auto length = static_cast<int>(lesser<int64_t>(op.loop.sizes[0] - first, kTileSize<S>));
  int head = 0;
  int packed = 0;
  if (has_one_mask && op.x.strides[0] == 1 && op.y.strides[0] == 1 &&
      misalignment(from) == misalignment(to)) {
    head = lesser<int>(length, (kPacketBytes - misalignment(to)) % kPacketBytes / sizeof(S));
    packed = (length - head) & -kPacketSize<S>;
    scale_packets(from + head, to + head, packed, factor, kept);
  }
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x % kWarpSize); i < length - packed; i += kWarpSize) {
    const int j = i < head ? i : i + packed;
    if (!op.keeps(mask_offset + j * op.mask.strides[0])) {
      to[j * op.y.strides[0]] = narrow<S>(0.0F);
    } else if (!unchanged) {
      to[j * op.y.strides[0]] = narrow<S>(widen(from[j * op.x.strides[0]]) * factor);
    }
  }
}

template <class S>
__global__ void __launch_bounds__(kThreads, 2) scale_tiles(const __grid_constant__ Scaling op) {
  const auto factor = load_float<Compute<S>>(op.upstream, 0);
  const bool unchanged = op.in_place && factor == 1;
  if (unchanged && op.has_one_mask && op.keeps(0)) return;
#pragma unroll 1
  for (int64_t tile = blockIdx.x * kWarps + threadIdx.x / kWarpSize; tile < op.tiles;
       tile += int64_t{gridDim.x} * kWarps) {
    scale_tile<S>(op, tile, factor, unchanged);
  }
}

void scale_gradient(Call& call) {
  enum { kX, kUpstream, kMask, kY };
  const Loop loop = call.loop();
  if (loop.count == 0) return;
  const View x = call.view(kX);
  const View mask = call.view(kMask);
  const View y = call.view(kY);
  const bool has_one_mask = std::ranges::count(mask.strides, 0) == kMaxRank;
  with_float_type(call.dtype(), [&]<class S>(S) {
    const int64_t tiles_in_line = ceil_div(loop.sizes[0], kTileSize<S>);
    const int64_t tiles = loop.count / loop.sizes[0] * tiles_in_line;
    call.launch(scale_tiles<S>, {lesser(ceil_div(tiles, kWarps), kMostBlocks), kThreads},
                Scaling{loop, x, call.view(kUpstream), mask, y, x.data == y.data, has_one_mask,
                        tiles_in_line, tiles});
  });
}

}  // namespace

void add_scale_gradient(Kernels& kernels) { kernels.add_map("scale_gradient", scale_gradient); }

}  // namespace oar::cuda
