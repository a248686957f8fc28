// Finds the shared libraries that are installed with Oarlock. Paths are plain strings, because
// libstdc++'s filesystem library can crash when an allocation fails.
#pragma once

#include <string>

namespace oar {

// Where the optional libraries are: a folder beside the file that holds the core. It may not exist.
std::string companion_folder();

bool is_file(const std::string& path);
std::string absolute_path(const std::string& path);

}  // namespace oar
