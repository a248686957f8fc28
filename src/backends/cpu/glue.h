#pragma once

#include <memory>
#include <string_view>

#include "runtime/glue.h"

namespace oar::cpu {

// `provider` is one that this processor runs.
std::unique_ptr<Glue> glue(std::string_view provider);

// As Glue::multiply, but y += a b, and y has dense rows of float32 or float64.
void add_product(std::string_view provider, const oar_executor& executor, const Tensor& a,
                 const Tensor& b, const Tensor& y, std::byte* workspace);

}  // namespace oar::cpu
