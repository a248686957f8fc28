#pragma once

#include <filesystem>

namespace oar {

// Where the optional libraries are: a folder beside the file that holds the core. It may not exist.
std::filesystem::path companion_folder();

}  // namespace oar
