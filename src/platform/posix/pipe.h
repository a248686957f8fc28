#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <tuple>

namespace oar {

inline constexpr int kNoFile = -1;

// A pipe that never blocks.
class Pipe {
 public:
  Pipe() {
    if (pipe(ends_.data()) != 0) return;
    for (const int end : ends_) {
      fcntl(end, F_SETFL, O_NONBLOCK);
      fcntl(end, F_SETFD, FD_CLOEXEC);
    }
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    if (!is_open()) return;
    for (const int end : ends_) close(end);
  }

  bool is_open() const { return inlet() != kNoFile; }
  int inlet() const { return ends_[1]; }
  bool has_data() const {
    pollfd outlet = {ends_[0], POLLIN, 0};
    return ::poll(&outlet, 1, 0) > 0;
  }
  void empty_into(int file) const {
    for (char byte = 0; read(ends_[0], &byte, 1) == 1;) {
      if (file != kNoFile) std::ignore = write(file, &byte, 1);
    }
  }

 private:
  std::array<int, 2> ends_ = {kNoFile, kNoFile};
};

}  // namespace oar
