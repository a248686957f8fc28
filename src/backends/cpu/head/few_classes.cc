#include "backends/cpu/head/few_classes.h"

#include <bit>
#include <cstring>

#include "backends/cpu/head/operands.h"

namespace oar::cpu::head {
namespace {

// Copies the rows of `sums` that belong to the tokens into their columns of `logits`.
template <class T>
void transpose_kept(const MatrixView& sums, int64_t first_position, std::span<const Token> tokens,
                    int64_t first_column, const MatrixView& logits) {
  for (const Token& token : tokens) {
    const auto* from = reinterpret_cast<const T*>(sums.at(token.position - first_position, 0));
    auto* to = reinterpret_cast<T*>(logits.at(0, first_column++));
    for (int64_t j = 0; j < logits.rows; ++j) to[j * logits.row_stride] = from[j];
  }
}

}  // namespace

FewClasses::FewClasses(const matmul::Format& format, const Tensor& input, int64_t classes,
                       std::span<const Token> tokens)
    : format_(format),
      input_(input),
      classes_(classes),
      tokens_(tokens),
      rows_({&input}, [&](int d) { return d + 1 < input.rank(); }) {}

bool FewClasses::pays() const {
  // Each product takes rows that are evenly spaced, and should have this many.
  constexpr int64_t kFewestRows = 48;
  // The ignored tokens between the kept ones are multiplied too.
  constexpr int64_t kMostRowsPerToken = 4;
  const int64_t count = std::ssize(tokens_);
  return classes_ > 0 && classes_ <= format_.strip && last_size(&input_) > 0 &&
         std::min(count, rows_.length()) >= kFewestRows &&
         tokens_.back().position - tokens_.front().position < kMostRowsPerToken * count;
}

void FewClasses::project(const oar_executor& executor, const MatrixView& weight,
                         const MatrixView& packed, const MatrixView& logits) const {
  // The product is fastest for a power of two. The surplus columns are zeros.
  const auto columns = static_cast<int64_t>(std::bit_ceil<uint64_t>(classes_));
  std::memset(packed.data, 0, format_.packed_bytes(packed.rows, 1));
  format_.pack(weight.transposed(), packed.column_range(0, classes_));

  alignas(64) std::array<std::byte, 32 << 10> buffer;
  const int64_t most_rows = std::ssize(buffer) / (columns * size_of(format_.sum));
  for (auto next = tokens_.begin(); next != tokens_.end();) {
    const int64_t first = next->position;
    const int64_t limit = std::min(first + most_rows, round_up(first + 1, rows_.length()));
    const std::span part(
        next, std::ranges::lower_bound(next, tokens_.end(), limit, {}, &Token::position));
    MatrixView rows = row_of(input_, first);
    rows.rows = part.back().position + 1 - first;
    rows.row_stride = rows_.stride(0);
    const MatrixView sums = {buffer.data(), format_.sum, rows.rows, columns, columns, 1};
    format_.multiply(executor, rows, packed.column_range(0, columns), sums, Store::kOverwrite);
    (format_.sum == DType::kF64
         ? transpose_kept<double>
         : transpose_kept<float>)(sums, first, part, next - tokens_.begin(), logits);
    next += std::ssize(part);
  }
}

}  // namespace oar::cpu::head
