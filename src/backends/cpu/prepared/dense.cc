#include "backends/cpu/prepared/dense.h"

#include <cstring>
#include <memory>

#include "backends/cpu/tasks.h"
#include "runtime/dispatch.h"
#include "runtime/interrupter.h"

namespace oar::cpu::prepared {
namespace {

constexpr int64_t kChunkTokens = 256;
constexpr int64_t kSlabLogits = 1 << 18;
constexpr int64_t kGatheredBytes = 1 << 19;

// Aligned memory that is not initialised.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) : bytes_(new std::byte[bytes + kWorkspaceAlignment]) {}
  std::byte* data() const { return aligned_for_kernels(bytes_.get()); }

 private:
  std::unique_ptr<std::byte[]> bytes_;  // NOLINT(modernize-avoid-c-arrays): vector would zero it
};

MatrixView dense_matrix(std::byte* data, DType dtype, int64_t rows, int64_t columns) {
  return {data, dtype, rows, columns, columns, 1};
}

// Hidden states, as the right factor of a product.
class Tokens {
 public:
  // The format multiplies in `dtype` itself. Its bits then depend on nothing but a class's row and
  // the token, which a borrowed kernel for narrower types would not promise.
  Tokens(const Kernels& kernels, const MatrixView& input, DType dtype)
      : format_(kernels.matmul().plain_format(dtype)),
        memory_(format_.packed_bytes(input.columns, input.rows)),
        packed_(format_.packed_view(memory_.data(), input.columns, input.rows)) {
    const FloatMode mode(Subnormals::kKeep);
    std::memset(memory_.data(), 0, format_.packed_bytes(input.columns, input.rows));
    for (int64_t first = 0; first < input.rows && input.columns > 0; first += format_.strip) {
      const int64_t count = std::min(format_.strip, input.rows - first);
      format_.pack(input.row_range(first, count).transposed(), packed_.column_range(first, count));
    }
  }

  // `products` has a dense row for each class.
  void multiply(const oar_executor& executor, const MatrixView& rows,
                const MatrixView& products) const {
    format_.multiply(executor, rows, packed_, products, Store::kOverwrite);
  }

 private:
  const matmul::Format& format_;
  Scratch memory_;
  MatrixView packed_;
};

void score_chunk(const Kernels& kernels, const oar_executor& executor, const Layer& layer,
                 const MatrixView& input, const MatrixView& logits) {
  const Tokens tokens(kernels, input, logits.dtype);
  const int64_t slab = std::min(kSlabLogits / input.rows, layer.classes());
  // One token's products are already in the order of its logits.
  const bool staged = input.rows > 1;
  const Scratch scratch(staged ? slab * input.rows * size_of(logits.dtype) : 0);
  for (int64_t first = 0; first < layer.classes(); first += slab) {
    Interrupter::poll();
    const int64_t classes = std::min(slab, layer.classes() - first);
    const MatrixView products = dense_matrix(staged ? scratch.data() : logits.at(0, first),
                                             logits.dtype, classes, input.rows);
    tokens.multiply(executor, layer.weight.row_range(first, classes), products);
    const int64_t piece = std::max<int64_t>(4096 / input.rows, 128);
    const auto finish_piece = [&](int64_t unit) {
      const int64_t start = unit * piece;
      const int64_t count = std::min(piece, classes - start);
      const MatrixView to = logits.column_range(first + start, count);
      if (staged) {
        kernels.matmul().copy_for(to.dtype)(products.row_range(start, count).transposed(), to);
      }
      for (int64_t token = 0; token < input.rows; ++token) {
        kernels.finish(layer, layer.bias_of(first + start, count), to.row_range(token, 1));
      }
    };
    for_each_in_parallel(executor, ceil_div(classes, piece), piece * input.rows, finish_piece);
  }
}

void copy_row(const MatrixView& from, int64_t row, std::byte* to) {
  const int64_t size = size_of(from.dtype);
  const int64_t run = from.column_stride == 1 ? from.columns : 1;
  for (int64_t j = 0; j < from.columns; j += run) {
    std::memcpy(to + j * size, from.at(row, j), run * size);
  }
}

}  // namespace

void score_all(const Kernels& kernels, const oar_executor& executor, const Layer& layer,
               const MatrixView& input, const MatrixView& logits) {
  for (int64_t first = 0; first < input.rows && layer.classes() > 0; first += kChunkTokens) {
    const int64_t count = std::min(kChunkTokens, input.rows - first);
    score_chunk(kernels, executor, layer, input.row_range(first, count),
                logits.row_range(first, count));
  }
}

void score_some(const Kernels& kernels, const oar_executor& executor, const Layer& layer,
                const MatrixView& token, std::span<const int64_t> classes, float* logits) {
  const Tokens tokens(kernels, token, DType::kF32);
  const int64_t total = std::ssize(classes);
  const int64_t row_bytes = layer.width() * size_of(layer.weight.dtype);
  const int64_t most = std::min(std::max<int64_t>(kGatheredBytes / row_bytes, 64), total);
  const Scratch rows(most * row_bytes);
  const Scratch biases(most * size_of(layer.bias.dtype));
  for (int64_t first = 0; first < total; first += most) {
    const int64_t count = std::min(most, total - first);
    const bool has_bias = layer.bias.columns != 0;
    const MatrixView bias = dense_matrix(biases.data(), layer.bias.dtype, 1, has_bias ? count : 0);
    for_each_in_parallel(executor, count, layer.width(), [&](int64_t i) {
      copy_row(layer.weight, classes[first + i], rows.data() + i * row_bytes);
      if (has_bias) copy_row(layer.bias.transposed(), classes[first + i], bias.at(0, i));
    });
    auto* const out = reinterpret_cast<std::byte*>(logits + first);
    tokens.multiply(executor, dense_matrix(rows.data(), layer.weight.dtype, count, layer.width()),
                    dense_matrix(out, DType::kF32, count, 1));
    const FloatMode mode(Subnormals::kKeep);
    kernels.finish(layer, bias, dense_matrix(out, DType::kF32, 1, count));
  }
}

}  // namespace oar::cpu::prepared
