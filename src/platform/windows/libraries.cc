#include "platform/libraries.h"

#include <memory>

#include "base/error.h"
#include "platform/windows/api.h"
#include "platform/windows/text.h"

namespace oar {
namespace {

// Calls a function that fills a buffer and returns the length of its text, or 0 if it fails.
template <class Fill>
std::wstring text_from(Fill fill) {
  constexpr DWORD kLongest = 32768;  // both a path and a variable are shorter
  std::wstring text(kLongest, L'\0');
  const DWORD length = fill(text.data(), kLongest);
  text.resize(length < kLongest ? length : 0);
  return text;
}

std::string describe(DWORD error) {
  std::wstring text = text_from([&](wchar_t* to, DWORD room) {
    return FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr,
                          error, 0, to, room - 1, nullptr);
  });
  text.erase(text.find_last_not_of(L". \r\n") + 1);
  // Windows words this as if the file itself were missing.
  if (error == ERROR_MOD_NOT_FOUND) text = L"a DLL that it needs is not beside it, nor in Windows";
  return concat(to_utf8(text), " (error ", error, ')');
}

}  // namespace

std::string companion_folder() {
  HMODULE core = nullptr;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      reinterpret_cast<const wchar_t*>(&companion_folder), &core);
  const std::string file = to_utf8(
      text_from([&](wchar_t* to, DWORD room) { return GetModuleFileNameW(core, to, room); }));
  return file.empty() ? file : file.substr(0, file.rfind('\\')) + "\\oarlock-plugins";
}

bool is_file(const std::string& path) {
  const DWORD attributes = GetFileAttributesW(to_utf16(path).c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) == 0;
}

std::vector<std::string> entries_of(const std::string& folder) {
  if (folder.empty()) return {};  // the pattern below would name the drive's root
  WIN32_FIND_DATAW entry = {};
  HANDLE first = FindFirstFileW(to_utf16(folder + "\\*").c_str(), &entry);
  if (first == INVALID_HANDLE_VALUE) return {};
  const std::unique_ptr<void, decltype(&FindClose)> listing(first, FindClose);
  std::vector<std::string> names = {to_utf8(entry.cFileName)};
  while (FindNextFileW(listing.get(), &entry) != 0) names.push_back(to_utf8(entry.cFileName));
  return names;
}

std::string trusted_variable(const char* name) {
  return to_utf8(text_from([&](wchar_t* to, DWORD room) {
    return GetEnvironmentVariableW(to_utf16(name).c_str(), to, room);
  }));
}

void* open_library(const std::string& path, std::string& reason) {
  const std::wstring absolute = text_from([&](wchar_t* to, DWORD room) {
    return GetFullPathNameW(to_utf16(path).c_str(), room, to, nullptr);
  });
  // A file that is no DLL would otherwise bring up a dialog box.
  DWORD previous_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &previous_mode);
  // As for a Python extension, the DLLs that it needs come from its own folder, the program's, the
  // system's, or one that AddDllDirectory has named. The current folder and PATH are not trusted.
  HMODULE library =
      LoadLibraryExW(absolute.c_str(), nullptr,
                     LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  const DWORD error = GetLastError();
  SetThreadErrorMode(previous_mode, nullptr);
  if (library == nullptr) reason = describe(error);
  return library;
}

void* loaded_library(std::string_view name) {
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, (to_utf16(name) + L".dll").c_str(), &library);
  return library;
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

}  // namespace oar
