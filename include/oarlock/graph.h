/* Graphs of Oarlock's ops, with their gradients. docs/graphs.md is the manual, and
 * <oarlock/graph.hpp> the C++ form. One thread at a time may use a graph. */
#ifndef OARLOCK_GRAPH_H_
#define OARLOCK_GRAPH_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/oarlock.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct oar_graph oar_graph;
typedef struct oar_program oar_program;

/* A tensor in one graph. */
typedef int32_t oar_value;

enum { OAR_NO_VALUE = -1 }; /* for an optional input */
enum { OAR_BATCH = -1 };    /* the size that a graph leaves open; -k is k times it */

enum { OAR_OPTION_INTEGER, OAR_OPTION_REAL, OAR_OPTION_TEXT, OAR_OPTION_INTEGERS };

/* One option of an op, named as in Python. A flag is an integer, and a choice or a dtype is text.
 */
typedef struct oar_graph_option {
  size_t struct_size;
  const char* name;
  int64_t kind; /* OAR_OPTION_*: which of the fields below holds the value */
  int64_t integer;
  double real;
  const char* text;
  const int64_t* integers;
  size_t integer_count;
} oar_graph_option;

OAR_API oar_status oar_graph_create(oar_graph** graph);
OAR_API void oar_graph_destroy(oar_graph* graph);

/* A call that fails leaves the graph as it was. */
OAR_API oar_status oar_graph_input(oar_graph* graph, const char* name, oar_dtype dtype,
                                   int32_t ndim, const int64_t* shape, oar_value* value);
/* Copies the tensor, which is in host memory. */
OAR_API oar_status oar_graph_constant(oar_graph* graph, const oar_tensor* tensor, oar_value* value);
/* `inputs` are in the order of the op's C function; trailing optional ones may be left out. `value`
 * receives its first output. */
OAR_API oar_status oar_graph_op(oar_graph* graph, const char* op, const oar_value* inputs,
                                size_t input_count, const oar_graph_option* options,
                                size_t option_count, oar_value* value);
/* Another output, such as "softmax", of the op that made `first`. */
OAR_API oar_status oar_graph_result(const oar_graph* graph, oar_value first, const char* output,
                                    oar_value* value);
/* `upstream` is the gradient of `of`. It may be OAR_NO_VALUE, for 1, if `of` has one element. */
OAR_API oar_status oar_graph_gradients(oar_graph* graph, oar_value of, oar_value upstream,
                                       const oar_value* wrt, size_t count, oar_value* gradients);
OAR_API oar_status oar_graph_output(oar_graph* graph, const char* name, oar_value value);

/* Gives a value's dtype and shape, and no data. The shape lasts until the graph changes. */
OAR_API oar_status oar_graph_type(const oar_graph* graph, oar_value value, oar_tensor* type);

/* A text lasts until this thread asks for another. */
OAR_API oar_status oar_graph_text(const oar_graph* graph, const char** text);
OAR_API oar_status oar_graph_graphviz(const oar_graph* graph, const char** text);

/* `device` is "cpu", "reference", or "openvino:NAME" for one of OpenVINO's; NULL is "cpu". A NULL
 * `provider` is the device's default. The program does not need the graph afterwards. */
OAR_API oar_status oar_graph_compile(const oar_graph* graph, const char* device,
                                     const char* provider, oar_program** program);
OAR_API void oar_program_destroy(oar_program* program);

/* The graph as it runs, fused and pruned. */
OAR_API oar_status oar_program_text(const oar_program* program, const char** text);

/* Takes every input and every output by name, in any order, as host tensors. A NULL `executor` is
 * Oarlock's thread pool. Calls on one program take turns. */
OAR_API oar_status oar_program_run(oar_program* program, const oar_executor* executor,
                                   const char* const* names, const oar_tensor* tensors,
                                   size_t count);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_GRAPH_H_ */
