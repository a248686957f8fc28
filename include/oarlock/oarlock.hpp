// Oarlock's C++ API: the ops of <oarlock/oarlock.h>, typed, and throwing oarlock::Error.
//
// An op takes a context, its inputs, its first output, its options, and then any optional tensors
// that the options do not hold. An op and its _grad op take the same options, and those hold the
// forward op's optional inputs. Pass {} for a gradient that is not wanted.
#ifndef OARLOCK_OARLOCK_HPP_
#define OARLOCK_OARLOCK_HPP_

#include <oarlock/activations.hpp>
#include <oarlock/ctc.hpp>
#include <oarlock/decoding.hpp>
#include <oarlock/device.hpp>
#include <oarlock/head.hpp>
#include <oarlock/losses.hpp>
#include <oarlock/options.hpp>
#include <oarlock/ranking_losses.hpp>
#include <oarlock/scaling.hpp>
#include <oarlock/shards.hpp>
#include <oarlock/types.hpp>

namespace oarlock {

inline std::string version() { return oar_version(); }

// The size of Oarlock's own thread pool. 0 restores the default.
inline void set_num_threads(int32_t count) { detail::check(oar_set_num_threads(count)); }
inline int32_t get_num_threads() {
  int32_t count = 0;
  detail::check(oar_get_num_threads(&count));
  return count;
}

}  // namespace oarlock

#endif  // OARLOCK_OARLOCK_HPP_
