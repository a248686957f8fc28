#pragma once

#include <memory>
#include <openvino/core/model.hpp>
#include <span>

#include "interface.h"

namespace oar::openvino {

ov::element::Type element_type(oar_dtype dtype);

std::shared_ptr<ov::Model> emit(std::span<const oar_openvino_step> steps,
                                std::span<const int> results);

}  // namespace oar::openvino
