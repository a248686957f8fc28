#pragma once

#include <functional>
#include <map>
#include <string>

#include "backends/reference/call.h"

namespace oar::reference {

// What each op computes, by name. A definition reads a row or an element before it writes there,
// which makes it safe in place.
using Definitions = std::map<std::string, std::function<void(const Call&)>, std::less<>>;

void define_activations(Definitions& ops);
void define_softmax(Definitions& ops);
void define_cross_entropy(Definitions& ops);
void define_pointwise_losses(Definitions& ops);
void define_class_losses(Definitions& ops);
void define_ctc(Definitions& ops);
void define_ranking_losses(Definitions& ops);
void define_head(Definitions& ops);
void define_shards(Definitions& ops);
void define_decoding(Definitions& ops);

// The gradient that a sum passes to its terms when it is divided by `divisor`.
inline Real divide_upstream(Real upstream, Real divisor) {
  return divisor == 0 ? times(upstream, 0) : upstream / divisor;
}

}  // namespace oar::reference
