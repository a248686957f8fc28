// Compiles a model for an OpenVINO device, and runs it on the caller's memory.
#include <openvino/runtime/core.hpp>
#include <string>

#include "emitter.h"

struct oar_openvino_model {
  ov::CompiledModel compiled;
  ov::InferRequest request;
};

namespace oar::openvino {
namespace {

thread_local std::string last_error;

template <class Body>
oar_status guarded(const Body& body) noexcept {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return OAR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
    return OAR_DEVICE_ERROR;
  }
}

ov::Core& core() {
  // Never destroyed: a model may outlive the statics.
  static auto* const instance = new ov::Core;
  return *instance;
}

// Asks about this device alone, since listing them all would start every driver.
bool exists(const std::string& device) {
  // A virtual device, which is made of other devices.
  if (device.find(':') != std::string::npos || device == "AUTO") return true;
  try {
    return !core().get_property(device.substr(0, device.find('.')), ov::available_devices).empty();
  } catch (const ov::Exception&) {
    return false;
  }
}

oar_status compile(const oar_openvino_step* steps, size_t step_count, const int* results,
                   size_t result_count, const char* device, int32_t threads,
                   oar_openvino_model** model) {
  return guarded([&] {
    if (!exists(device)) {
      std::string known;
      for (const std::string& name : core().get_available_devices()) known += name + ", ";
      last_error = "device: expected " + known + "or a virtual one, got \"" + device + '"';
      return OAR_UNSUPPORTED;
    }
    // By default, a device computes in 16 bits if its hardware supports that.
    ov::AnyMap settings = {ov::hint::execution_mode(ov::hint::ExecutionMode::ACCURACY),
                           ov::hint::performance_mode(ov::hint::PerformanceMode::LATENCY)};
    if (std::string_view(device) == "CPU") {
      settings.insert({ov::hint::inference_precision(ov::element::f32),
                       ov::inference_num_threads(threads), ov::hint::enable_hyper_threading(true),
                       ov::hint::enable_cpu_pinning(false)});
    }
    ov::CompiledModel compiled =
        core().compile_model(emit({steps, step_count}, {results, result_count}), device, settings);
    *model = new oar_openvino_model{compiled, compiled.create_infer_request()};
    return OAR_OK;
  });
}

ov::Tensor share(const oar_tensor& tensor) {
  const ov::Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  return {element_type(tensor.dtype), shape, tensor.data};
}

oar_status run(oar_openvino_model* model, const oar_tensor* tensors) {
  return guarded([&] {
    const size_t inputs = model->compiled.inputs().size();
    // Set the outputs first. An output that is just an unchanged input shares that input's slot in
    // the request, and OpenVINO reads whichever tensor was set last, which must be the input.
    for (size_t i = 0; i < model->compiled.outputs().size(); ++i) {
      model->request.set_output_tensor(i, share(tensors[inputs + i]));
    }
    for (size_t i = 0; i < inputs; ++i) model->request.set_input_tensor(i, share(tensors[i]));
    model->request.infer();
    return OAR_OK;
  });
}

}  // namespace
}  // namespace oar::openvino

const oar_openvino_interface* oar_openvino() {
  using namespace oar::openvino;
  static const oar_openvino_interface interface = {OAR_OPENVINO_INTERFACE_VERSION, compile, run,
                                                   [](oar_openvino_model* model) { delete model; },
                                                   [] { return last_error.c_str(); }};
  return &interface;
}
