// The head's own kernels. Each function queues one, or a few.
#pragma once

#include "backends/cuda/head/scratch.h"

namespace oar::cuda::head {

// Some consecutive tokens, and what their kernels work with.
struct Chunk {
  int64_t first;
  int64_t count;
  LogitsGradient gradient;  // its rows of the batch's
  Factors* factors;         // null unless that is float16
};

// ---- move.cu. Each converts between float types. ----

// `from` may lie at any address.
void copy(const Call& call, const Matrix& from, const Matrix& to);
void fill(const Call& call, const Matrix& to, float value);
// Between tokens from `first` on and a matrix's rows. An ignored token gets zeros.
void gather(const Call& call, const Problem& problem, const View& from, int64_t first,
            const Matrix& to);
void scatter(const Call& call, const Problem& problem, const Matrix& from, int64_t first,
             const View& to);

// ---- totals.cu ----

// Finds the mean's divisor, and starts the other totals.
void start_totals(const Call& call, const Problem& problem, const Scratch& scratch);
// After the last chunk, this writes the reduced loss.
void add_losses(const Call& call, const Problem& problem, const Scratch& scratch,
                const Chunk& chunk);

// ---- measure.cu, score.cu, differentiate.cu ----

// From logits to the statistics of each segment.
void measure(const Call& call, const Problem& problem, const Scratch& scratch, const Chunk& chunk);
// From those to each token's results, and the factors of its gradient.
void score(const Call& call, const Problem& problem, const Scratch& scratch, const Chunk& chunk);
// From logits to their gradient. In float16 that is scaled, and the chunk's factors undo it.
void differentiate(const Call& call, const Problem& problem, const Scratch& scratch,
                   const Chunk& chunk);

// ---- divergence.cu, statistics.cu ----

// Each takes the place of those three, with kernels of its own, so that other calls do not pay for
// the registers that its formulas need.
void take_divergence(const Call& call, const Problem& problem, const Scratch& scratch,
                     const Chunk& chunk);
void take_statistics(const Call& call, const Problem& problem, const Scratch& scratch,
                     const Chunk& chunk);

}  // namespace oar::cuda::head
