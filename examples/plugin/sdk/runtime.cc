#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "chip.h"

struct acme_event {
  std::shared_future<void> reached;
};

struct acme_stream {
  acme_stream() : worker_([this] { run(); }) {}
  ~acme_stream() {
    push(nullptr);
    worker_.join();
  }

  // Null work stops the thread.
  void push(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    changed_.notify_one();
  }

  acme_event record() {
    const auto promise = std::make_shared<std::promise<void>>();
    acme_event event = {promise->get_future()};
    push([promise] { promise->set_value(); });
    return event;
  }

 private:
  void run() {
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return !queue_.empty(); });
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (!work) return;
      work();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  std::thread worker_;
};

namespace {

struct Device {
  acme_stream default_stream;
  std::mutex mutex;
  std::set<acme_stream*> streams = {&default_stream};
};

// Never destroyed, since callers may still use it while the process exits.
Device& device() {
  static auto* const instance = new Device;
  return *instance;
}

acme_stream& or_default(acme_stream* stream) {
  return stream != nullptr ? *stream : device().default_stream;
}

void copy_and_wait(acme_stream* stream, void* to, const void* from, size_t bytes) {
  acme::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  or_default(stream).record().reached.wait();
}

}  // namespace

void acme::enqueue(acme_stream* stream, std::function<void()> work) {
  or_default(stream).push(std::move(work));
}

std::shared_ptr<std::byte> acme::bytes_of(const acme_buffer& buffer, uint64_t offset,
                                          uint64_t count) {
  const size_t size = buffer.bytes->size();
  if (offset > size || count > size - offset) throw ACME_OUT_OF_BOUNDS;
  return {buffer.bytes, buffer.bytes->data() + offset};
}

using acme::bytes_of;
using acme::guarded;

const char* acme_status_text(acme_status status) {
  switch (status) {
    case ACME_OK: return "no error";
    case ACME_NO_MEMORY: return "out of device memory";
    case ACME_OUT_OF_BOUNDS: return "an array reaches outside its buffer";
    default: return "the driver failed";
  }
}

acme_status acme_malloc(size_t bytes, acme_buffer** buffer) {
  constexpr size_t kMemoryBytes = size_t{1} << 30;
  if (bytes > kMemoryBytes) return ACME_NO_MEMORY;
  return guarded(
      [&] { *buffer = new acme_buffer{std::make_shared<std::vector<std::byte>>(bytes)}; });
}

void acme_free(acme_buffer* buffer) { delete buffer; }

acme_status acme_write(acme_stream* stream, acme_buffer* to, uint64_t offset, const void* from,
                       size_t bytes) {
  return guarded([&] { copy_and_wait(stream, bytes_of(*to, offset, bytes).get(), from, bytes); });
}

acme_status acme_read(acme_stream* stream, acme_buffer* from, uint64_t offset, void* to,
                      size_t bytes) {
  return guarded([&] { copy_and_wait(stream, to, bytes_of(*from, offset, bytes).get(), bytes); });
}

acme_status acme_stream_create(acme_stream** stream) {
  return guarded([&] {
    auto created = std::make_unique<acme_stream>();
    const std::scoped_lock lock(device().mutex);
    device().streams.insert(created.get());
    *stream = created.release();
  });
}

void acme_stream_destroy(acme_stream* stream) {
  acme_stream_synchronize(stream);
  const std::scoped_lock lock(device().mutex);
  device().streams.erase(stream);
  delete stream;
}

acme_status acme_stream_synchronize(acme_stream* stream) {
  return guarded([&] { or_default(stream).record().reached.wait(); });
}

acme_status acme_device_synchronize() {
  return guarded([] {
    std::vector<acme_event> events;
    std::unique_lock lock(device().mutex);
    for (acme_stream* stream : device().streams) events.push_back(stream->record());
    lock.unlock();
    for (const acme_event& event : events) event.reached.wait();
  });
}

acme_status acme_event_record(acme_stream* stream, acme_event** event) {
  return guarded([&] { *event = new acme_event(or_default(stream).record()); });
}

acme_status acme_stream_wait(acme_stream* stream, acme_event* event) {
  return guarded([&] { acme::enqueue(stream, [reached = event->reached] { reached.wait(); }); });
}

void acme_event_destroy(acme_event* event) { delete event; }
