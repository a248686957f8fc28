#include "platform/libraries.h"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>
#include <new>

namespace oar {
namespace {

std::string absolute_path(const std::string& path) {
  if (path.starts_with('/')) return path;
  std::array<char, PATH_MAX> folder = {};
  return (getcwd(folder.data(), folder.size()) != nullptr ? folder.data() : ".") + ('/' + path);
}

std::string core_file() {
  Dl_info info = {};
  dladdr(reinterpret_cast<void*>(&core_file), &info);
  const std::string file = info.dli_fname != nullptr ? info.dli_fname : "";
  // If the core is linked into the program, Linux gives only argv[0], which need not be a path.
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

std::vector<std::string> entries_of(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (listing == nullptr && errno == ENOMEM) throw std::bad_alloc();
  std::vector<std::string> names;
  while (const dirent* entry = listing != nullptr ? readdir(listing.get()) : nullptr) {
    names.emplace_back(entry->d_name);
  }
  return names;
}

std::string trusted_variable(const char* name) {
#ifdef __linux__
  const char* value = secure_getenv(name);
#else
  const char* value = issetugid() == 0 ? std::getenv(name) : nullptr;
#endif
  return value != nullptr ? value : "";
}

void* open_library(const std::string& path, std::string& reason) {
  // Given a bare name, dlopen would search the system's folders.
  void* library = dlopen(absolute_path(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) reason = dlerror();
  return library;
}

void* loaded_library(std::string_view name) {
#ifdef __APPLE__
  const std::string file = "lib" + std::string(name) + ".dylib";
#else
  const std::string file = "lib" + std::string(name) + ".so";
#endif
  return dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace oar
