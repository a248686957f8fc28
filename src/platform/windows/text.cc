#include "platform/windows/text.h"

#include "platform/windows/api.h"

namespace oar {

std::wstring to_utf16(std::string_view text) {
  std::wstring result(text.size(), L'\0');
  result.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                    result.data(), static_cast<int>(result.size())));
  return result;
}

std::string to_utf8(std::wstring_view text) {
  constexpr size_t kMostBytesPerUnit = 3;
  std::string result(kMostBytesPerUnit * text.size(), '\0');
  result.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                    result.data(), static_cast<int>(result.size()), nullptr,
                                    nullptr));
  return result;
}

}  // namespace oar
