#pragma once

#include <nanobind/nanobind.h>
#include <oarlock/types.h>

#include <optional>
#include <string>

#include "binding/dlpack.h"

namespace oar::python {

// How to deal with the arrays of one Python type. oarlock/_frameworks.py supplies and describes the
// hooks; one that a framework does without is null here.
struct Framework {
  std::string library;
  nanobind::object check_input;
  nanobind::object check_output;
  nanobind::object check_dense;
  nanobind::object to_capsule;
  nanobind::object after_exchange;
  nanobind::object allocate;
  nanobind::object empty_strided;
  nanobind::object empty_row_major;
  nanobind::object dtypes;
  nanobind::object cpu;
  nanobind::object storage_address;
  nanobind::object remake_with_numpy;
  nanobind::object mark_written;
  nanobind::object current_stream;
  nanobind::object allows_tf32;
  nanobind::object constant;
  bool on_default_stream = false;
  bool prefers_buffer = false;
  const dlpack::ExchangeTable* exchange_table = nullptr;
  std::optional<oar_executor> executor;
};

const Framework& framework_of(nanobind::handle array);

}  // namespace oar::python
