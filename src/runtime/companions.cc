#include "runtime/companions.h"

#include <dlfcn.h>

namespace oar {
namespace {

std::filesystem::path core_file() {
  std::error_code ignored;
  Dl_info info = {};
  dladdr(reinterpret_cast<void*>(&core_file), &info);
  const std::filesystem::path file = info.dli_fname != nullptr ? info.dli_fname : "";
  // A program that holds the core itself is known only by the name that started it.
  if (file.has_parent_path() && std::filesystem::exists(file, ignored)) {
    return std::filesystem::absolute(file, ignored);
  }
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

}  // namespace

std::filesystem::path companion_folder() {
  const std::filesystem::path file = core_file();
  return file.empty() ? file : file.parent_path() / "oarlock-plugins";
}

}  // namespace oar
