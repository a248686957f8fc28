// Copies between the caller's tensors and the workspace's matrices.
#include "backends/cuda/head/warps.cuh"

namespace oar::cuda::head {
namespace {

constexpr int kLaneColumns = 8;
constexpr int kWarpColumns = kLaneColumns * kWarpSize;

// A matrix, or an operand that goes by token.
struct Rows {
  View view;
  bool by_token;

  OAR_DEVICE int64_t offset(int64_t row, const Position& token) const {
    return by_token ? view.offset(token) : row * view.strides[0];
  }
};

Rows rows_of(const Matrix& matrix) {
  return {{matrix.data, {matrix.row_stride}, matrix.column_stride, matrix.dtype, true}, false};
}

struct Move {
  Rows from;  // if absent, every element is `value`
  Rows to;
  int64_t rows;
  int64_t columns;
  int64_t first_token = 0;
  float value = 0;
};

// With the type known at compile time, all of a lane's loads can be in flight at once.
template <class S, class T>
OAR_DEVICE void read(const View& from, int64_t offset, int count, T (&values)[kLaneColumns]) {
  const S* source = reinterpret_cast<const S*>(from.data) + offset;
  S stored[kLaneColumns] = {};
#pragma unroll
  for (int i = 0; i < kLaneColumns; ++i) {
    if (i < count) stored[i] = source[i * kWarpSize * from.axis_stride];
  }
#pragma unroll
  for (int i = 0; i < kLaneColumns; ++i) values[i] = static_cast<T>(widen(stored[i]));
}

template <class T>
OAR_DEVICE T load_bytewise(const View& from, int64_t offset) {
  const int size = size_of(from.dtype);
  const auto* bytes = reinterpret_cast<const uint8_t*>(from.data) + offset * size;
  uint64_t bits = 0;
  for (int i = 0; i < size; ++i) bits |= uint64_t{bytes[i]} << (8 * i);
  if (size == 8) return static_cast<T>(bit_cast<double>(bits));
  if (size == 4) return bit_cast<float>(static_cast<uint32_t>(bits));
  const auto half = static_cast<uint16_t>(bits);
  return from.dtype == DType::kF16 ? widen(bit_cast<__half>(half))
                                   : widen(bit_cast<__nv_bfloat16>(half));
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    move_rows(const __grid_constant__ Problem problem, const __grid_constant__ Move move) {
  const int64_t tiles = ceil_div(move.columns, kWarpColumns);
  const int64_t row = warp_number() / tiles;
  const int64_t column = (warp_number() - row * tiles) * kWarpColumns + lane_number();
  if (row >= move.rows || column >= move.columns) return;
  const auto count = static_cast<int>(ceil_div(move.columns - column, kWarpSize));
  const bool by_token = move.from.by_token || move.to.by_token;
  const Position token = by_token ? problem.tokens.locate(move.first_token + row) : Position{};
  const View& from = move.from.view;
  const View& to = move.to.view;
  const int64_t source = move.from.offset(row, token) + column * from.axis_stride;
  const int64_t target = move.to.offset(row, token) + column * to.axis_stride;

  const bool reads = from && (!by_token || keeps(problem, token));
  if (!reads || misalignment(from.data) % size_of(from.dtype) != 0) {
#pragma unroll 1
    for (int i = 0; i < lesser(count, kLaneColumns); ++i) {
      const int step = i * kWarpSize;
      const T value = reads ? load_bytewise<T>(from, source + step * from.axis_stride) : move.value;
      store(to, target + step * to.axis_stride, value);
    }
    return;
  }
  T values[kLaneColumns];
  switch (from.dtype) {
    case DType::kF64: read<double>(from, source, count, values); break;
    case DType::kF32: read<float>(from, source, count, values); break;
    case DType::kF16: read<__half>(from, source, count, values); break;
    default: read<__nv_bfloat16>(from, source, count, values); break;
  }
#pragma unroll
  for (int i = 0; i < kLaneColumns; ++i) {
    if (i < count) store(to, target + i * kWarpSize * to.axis_stride, values[i]);
  }
}

void launch_move(const Call& call, const Problem& problem, const Move& move) {
  with_compute_type(call.dtype(), [&]<class T>(T) {
    call.launch(move_rows<T>, grid_of(move.rows * ceil_div(move.columns, kWarpColumns)), problem,
                move);
  });
}

}  // namespace

void copy(const Call& call, const Matrix& from, const Matrix& to) {
  if (to.row_stride == 1 && to.column_stride != 1 && to.rows > 1) {
    return copy(call, from.transposed(), to.transposed());
  }
  launch_move(call, {}, {rows_of(from), rows_of(to), to.rows, to.columns});
}

void fill(const Call& call, const Matrix& to, float value) {
  launch_move(call, {}, {{}, rows_of(to), to.rows, to.columns, 0, value});
}

void gather(const Call& call, const Problem& problem, const View& from, int64_t first,
            const Matrix& to) {
  launch_move(call, problem, {{from, true}, rows_of(to), to.rows, to.columns, first});
}

void scatter(const Call& call, const Problem& problem, const Matrix& from, int64_t first,
             const View& to) {
  launch_move(call, problem, {rows_of(from), {to, true}, from.rows, from.columns, first});
}

}  // namespace oar::cuda::head
