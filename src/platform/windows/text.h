// Oarlock's strings are UTF-8, and those of Windows are UTF-16.
#pragma once

#include <string>
#include <string_view>

namespace oar {

std::wstring to_utf16(std::string_view text);
std::string to_utf8(std::wstring_view text);

}  // namespace oar
