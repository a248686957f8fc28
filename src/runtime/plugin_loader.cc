#include "runtime/plugin_loader.h"

#include <map>
#include <sstream>

#include "base/error.h"
#include "platform/libraries.h"
#include "runtime/driver.h"
#include "runtime/plugin_tables.h"

namespace oar {
namespace {

// A library stays open even if it is refused: it may have started threads.
void* open_plugin(const std::string& path) {
  if (!is_file(path)) fail(OAR_INVALID_ARGUMENT, "expected a shared library, got no such file");
  std::string reason;
  void* library = open_library(path, reason);
  if (library == nullptr) {
    fail(OAR_INVALID_ARGUMENT, "expected a shared library that loads, got: ", reason);
  }
  return library;
}

std::vector<Backend> enter(void* library) {
  const auto entry =
      reinterpret_cast<decltype(&oar_plugin_entry)>(find_symbol(library, "oar_plugin_entry"));
  if (entry == nullptr) {
    fail(OAR_INVALID_ARGUMENT, "expected a library that exports oar_plugin_entry, got one without");
  }
  const oar_plugin* plugin = entry(&plugin_host());
  if (plugin == nullptr) fail(OAR_UNSUPPORTED, "oar_plugin_entry: ", take_plugin_error());
  return import_plugin(*plugin);
}

void add_library(Registry& registry, const std::string& path) {
  try {
    void* library = open_plugin(path);
    registry.add(library, [&] { return enter(library); });
  } catch (const Error& error) {
    fail(error.status(), '"', path, "\": ", error.what());
  }
}

std::vector<std::string> paths_from_environment() {
  std::istringstream items(trusted_variable("OARLOCK_PLUGINS"));
  items.exceptions(std::ios::badbit);  // or a failed allocation would just end the list
  std::vector<std::string> paths;
  for (std::string path; std::getline(items, path, kPathListSeparator);) {
    if (!path.empty()) paths.push_back(path);
  }
  return paths;
}

// By device name.
std::map<std::string, std::string> companion_plugins() {
  constexpr std::string_view kPrefix = "liboarlock_device_";
  const std::string folder = companion_folder();
  std::map<std::string, std::string> found;
  for (const std::string& file : entries_of(folder)) {
    if (!file.starts_with(kPrefix) || !file.ends_with(kPluginSuffix)) continue;
    const size_t length = file.size() - kPrefix.size() - kPluginSuffix.size();
    found[file.substr(kPrefix.size(), length)] = concat(folder, '/', file);
  }
  return found;
}

}  // namespace

void load_plugin(Registry& registry, const std::string& path) {
  registry.discover();  // first, so that a clash of names does not depend on what ran before
  add_library(registry, path);
}

std::vector<Backend> discover_plugins(Registry& registry) {
  std::vector<Backend> absent;
  const auto attempt = [&](const std::string& name, const std::string& path) {
    try {
      add_library(registry, path);
    } catch (const Error& error) {
      absent.push_back({name, "a plug-in", OAR_MEMORY_PRIVATE, {}, error.what()});
    }
  };
  for (const std::string& path : paths_from_environment()) attempt("OARLOCK_PLUGINS", path);
  const std::map<std::string, std::string> companions = companion_plugins();
  for (const auto& [name, path] : companions) attempt(name, path);
  if (!companions.contains("cuda")) {
    absent.push_back({"cuda",
                      "NVIDIA GPUs",
                      kCudaMemory,
                      {},
                      "this Oarlock was built without it; build it with nvcc and OARLOCK_CUDA=ON"});
  }
  if (!companions.contains("opencl")) {
    absent.push_back({"opencl",
                      "OpenCL devices",
                      kOpenClMemory,
                      {},
                      "this Oarlock was built without it; build it with OpenCL's headers at hand"});
  }
  return absent;
}

}  // namespace oar
