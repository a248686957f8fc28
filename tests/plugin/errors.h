#pragma once

#include <gtest/gtest.h>

#include <oarlock/oarlock.hpp>

#include "base/error.h"

namespace oar::test {

// Whether `body` throws an error of the library or of the C++ API with this in its message.
template <class Body>
testing::AssertionResult fails_with(std::string_view text, const Body& body) {
  try {
    body();
  } catch (const std::runtime_error& error) {
    if (std::string_view(error.what()).find(text) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace oar::test
