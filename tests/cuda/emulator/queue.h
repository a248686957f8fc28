// A stream's work that has not run yet.
#pragma once

#include <cuda_runtime.h>

#include <deque>
#include <functional>

namespace emulator {

class Queue {
 public:
  using Work = std::function<cudaError_t()>;

  void push(Work work) { waiting_.push_back(std::move(work)); }
  // How much work has ever been pushed. An event is such a position.
  size_t end() const { return started_ + waiting_.size(); }

  // Returns the first failure.
  cudaError_t run_until(size_t position) {
    cudaError_t result = cudaSuccess;
    while (started_ < position) {
      const Work work = std::move(waiting_.front());
      waiting_.pop_front();
      ++started_;
      if (const cudaError_t own = work(); result == cudaSuccess) result = own;
    }
    return result;
  }
  cudaError_t run_all() { return run_until(end()); }

 private:
  std::deque<Work> waiting_;
  size_t started_ = 0;
};

}  // namespace emulator
