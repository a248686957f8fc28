/* How the core hands a lowered graph to the OpenVINO library. The two are built and shipped
 * together, so this is no public interface, and they must agree on its version. */
#ifndef OARLOCK_PLUGINS_OPENVINO_INTERFACE_H_
#define OARLOCK_PLUGINS_OPENVINO_INTERFACE_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { OAR_OPENVINO_INTERFACE_VERSION = 1 };

/* One primitive. src/graph/lowering/primitives.h says what each computes. */
typedef struct oar_openvino_step {
  const char* primitive;
  const int* inputs; /* earlier steps */
  size_t input_count;
  const int64_t* integers;
  size_t integer_count;
  oar_tensor result; /* an open size is negative, and only a constant has data */
} oar_openvino_step;

typedef struct oar_openvino_model oar_openvino_model;

typedef struct oar_openvino_interface {
  int32_t version;
  /* A constant's data must outlive the model. */
  oar_status (*compile)(const oar_openvino_step* steps, size_t step_count, const int* results,
                        size_t result_count, const char* device, int32_t threads,
                        oar_openvino_model** model);
  /* The parameters, then the results: row-major host tensors of the right types, none empty. */
  oar_status (*run)(oar_openvino_model* model, const oar_tensor* tensors);
  void (*destroy)(oar_openvino_model* model);
  const char* (*last_error)(void); /* of this thread */
} oar_openvino_interface;

OAR_API const oar_openvino_interface* oar_openvino(void);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_PLUGINS_OPENVINO_INTERFACE_H_ */
