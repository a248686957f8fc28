#include "runtime/registry.h"

#include <algorithm>
#include <charconv>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "runtime/driver.h"

namespace oar {
namespace {

struct DeviceName {
  std::string_view kind;
  std::optional<int32_t> index = {};
};

// Anything but a number after the colon is left in the kind, which then matches nothing.
DeviceName parse(std::string_view name) {
  const size_t colon = name.find(':');
  if (colon == std::string_view::npos) return {name};
  int32_t index = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, index);
  if (error != std::errc() || stop != end || index < 0) return {name};
  return {name.substr(0, colon), index};
}

void check_available(const Backend& backend) {
  if (backend.unavailable.empty()) return;
  fail(OAR_UNSUPPORTED, "device \"", backend.device, "\" is unavailable: ", backend.unavailable);
}

}  // namespace

struct Registry::Entry {
  Entry(const void* from, Backend given) : source(from), backend(std::move(given)) {
    for (const Provider& provider : backend.providers) tables.emplace_back(backend, provider);
  }

  const void* source;
  Backend backend;
  std::vector<Table> tables;
  std::atomic<Entry*> next = nullptr;
};

Registry::Table::Table(const Backend& backend, const Provider& provider)
    : backend_(&backend), provider_(&provider), slots_(all_ops().size()) {
  for (const Kernel& kernel : provider.kernels) {
    slots_[find_op(kernel.op).index][static_cast<size_t>(kernel.dtype)]
          [static_cast<size_t>(kernel.shape)] = &kernel;
  }
}

bool Registry::Table::supports(const OpDecl& op, DType dtype) const {
  return std::ranges::any_of(slots_[op.index][static_cast<size_t>(dtype)],
                             [](const Kernel* kernel) { return kernel != nullptr; });
}

Registry::Registry(std::vector<Backend> backends, Discovery discovery)
    : discovery_([this, discovery] {
        if (discovery != nullptr) absent_ = discovery(*this);
      }) {
  add(this, [&] { return std::move(backends); });
}

Registry::~Registry() {
  for (const Entry* entry = first_; entry != nullptr;) delete std::exchange(entry, entry->next);
}

void Registry::discover() const { std::call_once(discovered_, discovery_); }

void Registry::add(const void* source, const std::function<std::vector<Backend>()>& make) {
  const std::scoped_lock lock(adding_);
  std::vector<std::string> names;
  std::atomic<Entry*>* end = &first_;
  for (Entry* entry = *end; entry != nullptr; end = &entry->next, entry = *end) {
    if (entry->source == source) return;
    names.push_back(entry->backend.device);
  }
  std::vector<std::unique_ptr<Entry>> entries;
  for (Backend& backend : make()) {
    if (std::ranges::find(names, backend.device) != names.end()) {
      fail(OAR_INVALID_ARGUMENT, "device: expected a name of its own, got \"", backend.device,
           "\", which is taken");
    }
    names.push_back(backend.device);
    entries.push_back(std::make_unique<Entry>(source, std::move(backend)));
  }
  for (std::unique_ptr<Entry>& entry : entries) {
    Entry* added = entry.release();
    *std::exchange(end, &added->next) = added;
  }
}

std::vector<const Backend*> Registry::backends() const {
  discover();
  std::vector<const Backend*> all;
  for (const Entry* entry = first_; entry != nullptr; entry = entry->next) {
    all.push_back(&entry->backend);
  }
  for (const Backend& backend : absent_) {
    const auto replaces = [&](const Backend& loaded) { return loaded.device == backend.device; };
    if (find(replaces) == nullptr) all.push_back(&backend);
  }
  return all;
}

template <class Predicate>
const Registry::Entry* Registry::find(const Predicate& wanted) const {
  const auto search = [&]() -> const Entry* {
    const Entry* entry = first_;
    while (entry != nullptr && !wanted(entry->backend)) entry = entry->next;
    return entry;
  };
  if (const Entry* entry = search()) return entry;
  discover();
  return search();
}

const Registry::Entry& Registry::entry_named(std::string_view name) const {
  const Entry* entry = find([&](const Backend& backend) { return backend.device == name; });
  if (entry == nullptr) fail_to_find(name, {});
  return *entry;
}

const Registry::Entry& Registry::entry_holding(oar_device memory) const {
  const Entry* entry = find([&](const Backend& backend) { return backend.memory == memory.type; });
  if (entry == nullptr) fail_to_find(parse(memory_name(memory)).kind, memory);
  return *entry;
}

void Registry::fail_to_find(std::string_view name, oar_device memory) const {
  std::vector<std::string> names;
  std::string failures;
  for (const Backend* backend : backends()) {
    if (backend->device == name) check_available(*backend);
    if (!backend->providers.empty()) {
      names.push_back(concat('"', backend->device, '"'));
    } else if (backend->memory == OAR_MEMORY_PRIVATE) {
      failures += concat("; a plug-in did not load: ", backend->unavailable);
    }
  }
  if (memory.type == 0) {
    fail(OAR_UNSUPPORTED, "device: expected ", alternatives(names), ", got \"", name, '"',
         failures);
  }
  fail(OAR_UNSUPPORTED, "device: expected tensors for ", alternatives(names), ", got tensors on ",
       memory_name(memory), ", which has no back end", failures);
}

const Registry::Table& Registry::select(const char* device, const char* provider,
                                        oar_device memory) const {
  memory = canonical_memory(memory);
  const DeviceName name = device != nullptr ? parse(device) : DeviceName{};
  const Entry& entry = device != nullptr ? entry_named(name.kind) : entry_holding(memory);
  const Backend& backend = entry.backend;
  check_available(backend);
  const oar_device expected = {backend.memory, name.index.value_or(memory.id)};
  // Refuses a device that is not there.
  if (backend.driver != nullptr || name.index) std::ignore = Device(backend.driver.get(), expected);
  if (expected.type != memory.type || expected.id != memory.id) {
    fail(OAR_INVALID_ARGUMENT, "device: expected tensors on ", memory_name(expected), " for \"",
         device, "\", got tensors on ", memory_name(memory));
  }
  for (size_t i = 0; i < entry.tables.size(); ++i) {
    const std::string& known = backend.providers[i].name;
    if (provider != nullptr && known != provider) continue;
    if (backend.driver == nullptr || backend.driver->unavailable(i).empty()) return entry.tables[i];
    fail(OAR_UNSUPPORTED, "provider \"", known, "\" of \"", backend.device,
         "\" is unavailable: ", backend.driver->unavailable(i));
  }
  std::vector<std::string> names;
  for (const Provider& known : backend.providers) names.push_back(concat('"', known.name, '"'));
  fail(OAR_UNSUPPORTED, "provider: expected ", alternatives(names), " on \"", backend.device,
       "\", got \"", provider != nullptr ? provider : "", '"');
}

Device Registry::device_named(std::string_view name) const {
  const auto [kind, index] = parse(name);
  const Backend& backend = entry_named(kind).backend;
  if (backend.memory != OAR_DEVICE_CPU) check_available(backend);
  return {backend.driver.get(), {backend.memory, index.value_or(0)}};
}

Device Registry::device_holding(oar_device memory) const {
  memory = canonical_memory(memory);
  if (memory.type == OAR_DEVICE_CPU) return {nullptr, memory};
  return {entry_holding(memory).backend.driver.get(), memory};
}

std::vector<Device> Registry::devices_in_use() const {
  std::vector<Device> devices;
  for (const Entry* entry = first_; entry != nullptr; entry = entry->next) {
    Driver* driver = entry->backend.driver.get();
    for (int32_t id = 0; driver != nullptr && id < Driver::kMaxDevices; ++id) {
      if (driver->was_used(id)) devices.emplace_back(driver, oar_device{entry->backend.memory, id});
    }
  }
  return devices;
}

std::string why_unavailable(const Backend& backend) {
  return backend.driver != nullptr ? backend.driver->unavailable() : backend.unavailable;
}

std::string why_unavailable(const Backend& backend, size_t provider) {
  return backend.driver != nullptr ? backend.driver->unavailable(provider) : backend.unavailable;
}

}  // namespace oar
