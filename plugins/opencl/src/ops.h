// The ops that the plug-in has, by family.
#pragma once

#include <functional>

#include "job.h"

namespace oar::opencl {

struct Op {
  std::string name;
  bool has_axis;
  std::function<void(Job&)> run;
  bool has_labels = false;  // kernels hold a label in a lane, which may be 32 bits wide
};

void add_activations(std::vector<Op>& ops);
void add_prelu(std::vector<Op>& ops);
void add_elementwise_losses(std::vector<Op>& ops);
void add_softmax(std::vector<Op>& ops);
void add_class_losses(std::vector<Op>& ops);

// A line of a program's source.
inline std::string define(const std::string& name, const std::string& text) {
  return "#define " + name + ' ' + text + '\n';
}

inline std::string define(const std::string& name, int value) {
  return define(name, std::to_string(value));
}

}  // namespace oar::opencl
