// Finds and loads shared libraries. Paths are plain strings, because libstdc++'s filesystem library
// can crash when an allocation fails. On Windows they are UTF-8.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace oar {

// How the file name of a plug-in ends, and what separates the paths of a list.
#ifdef _WIN32
inline constexpr std::string_view kPluginSuffix = ".dll";
inline constexpr char kPathListSeparator = ';';
#else
inline constexpr std::string_view kPluginSuffix = ".so";  // CMake's choice on macOS too
inline constexpr char kPathListSeparator = ':';
#endif

// Where the optional libraries are: a folder beside the file that holds the core. It may not exist.
std::string companion_folder();

bool is_file(const std::string& path);
// The names of a folder's entries, or none if it cannot be read.
std::vector<std::string> entries_of(const std::string& folder);

// The value of an environment variable that names code to load. It is empty if the variable is not
// set, and in a set-uid program, where it would let the caller run any code.
std::string trusted_variable(const char* name);

// Loads the file at `path` for good, and never searches the system's folders for it. Returns null
// if it cannot, and then says why in `reason`.
void* open_library(const std::string& path, std::string& reason);

// A library that the process has already loaded, or null. `name` is what one links it by, such as
// "torch_cpu". The library then stays loaded for good.
void* loaded_library(std::string_view name);

// Null if the library does not export it.
void* find_symbol(void* library, const char* name);

}  // namespace oar
