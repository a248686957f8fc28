#include "platform/libraries.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>

namespace oar {
namespace {

std::string core_file() {
  Dl_info info = {};
  dladdr(reinterpret_cast<void*>(&core_file), &info);
  const std::string file = info.dli_fname != nullptr ? info.dli_fname : "";
  // If the core is linked into the program, dladdr gives only argv[0], which need not be a path.
  if (file.find('/') != std::string::npos && is_file(file)) return absolute_path(file);
  std::array<char, PATH_MAX> program = {};
  return readlink("/proc/self/exe", program.data(), program.size() - 1) > 0 ? program.data() : "";
}

}  // namespace

std::string companion_folder() {
  const std::string file = core_file();
  return file.empty() ? file : file.substr(0, file.rfind('/')) + "/oarlock-plugins";
}

bool is_file(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

std::string absolute_path(const std::string& path) {
  if (path.starts_with('/')) return path;
  std::array<char, PATH_MAX> folder = {};
  return (getcwd(folder.data(), folder.size()) != nullptr ? folder.data() : ".") + ('/' + path);
}

}  // namespace oar
