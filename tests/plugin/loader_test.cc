#include <fstream>

#include "backends/reference/backend.h"
#include "base/error.h"
#include "conformance/conformance.h"
#include "errors.h"
#include "mock_device.h"
#include "platform/libraries.h"
#include "runtime/dispatch.h"
#include "runtime/driver.h"
#include "runtime/plugin_loader.h"
#include "runtime/plugin_tables.h"
#include "system.h"

namespace oar::test {
namespace {

std::string flawed(const std::string& flaw) {
  return (program_folder() / concat("libflawed_plugin_", flaw, kPluginSuffix)).string();
}

testing::AssertionResult refused(const std::string& path, const std::string& reason) {
  return fails_with("load_plugin: \"" + path + "\": " + reason,
                    [&] { oarlock::load_plugin(path); });
}

template <class Damage>
testing::AssertionResult refused_after(std::string_view reason, const Damage& damage) {
  MockTables tables;
  damage(tables);
  return fails_with(reason, [&] { import_plugin(tables.plugin); });
}

TEST(Loader, NamesTheFileAndWhatIsWrongWithIt) {
  EXPECT_TRUE(refused(flawed("absent"), "expected a shared library, got no such file"));
  EXPECT_TRUE(refused("libm.so.6", "expected a shared library, got no such file"));
  std::ofstream(flawed("text")) << "no library";
  EXPECT_TRUE(refused(flawed("text"), "expected a shared library that loads, got: "));
  EXPECT_TRUE(refused(flawed("no_entry"), "expected a library that exports oar_plugin_entry"));
  EXPECT_TRUE(refused(flawed("refuses"), "oar_plugin_entry: the licence has run out"));
  EXPECT_TRUE(refused(flawed("wrong_major"), "abi_major: expected 1, got 2"));
  EXPECT_TRUE(refused(flawed("short_table"), "oar_plugin: expected a table of at least 32 bytes"));
  EXPECT_EQ(oar_load_plugin(nullptr), OAR_INVALID_ARGUMENT);
}

TEST(Loader, PassesOnTheContextsFlags) {
  static uint64_t seen = 0;
  MockTables tables;
  tables.device.memory_type = OAR_DEVICE_CPU;
  tables.device.streams = nullptr;
  tables.kernels[0].run = [](void*, const oar_plugin_call* call) {
    seen = call->flags;
    return OAR_OK;
  };
  const Registry registry(import_plugin(tables.plugin));
  float value = -1;
  const oar_tensor x = oar_host_tensor(&value, OAR_F32, 0, nullptr);
  oar_context context = OAR_CONTEXT_INIT;
  context.flags = OAR_ALLOW_TF32;
  dispatch(registry, find_op("relu"), &context, std::array{&x, &x}, nullptr);
  EXPECT_EQ(seen, OAR_ALLOW_TF32);
  context.struct_size = offsetof(oar_context, flags);  // of a program from before the field
  dispatch(registry, find_op("relu"), &context, std::array{&x, &x}, nullptr);
  EXPECT_EQ(seen, 0);
}

// For a small call, this pretends that elu's `alpha` came with 1.1.
TEST(Loader, NeverGivesAPluginAnOptionThatIsNewerThanIt) {
  OpDecl elu = find_op("elu");
  elu.options.fields().front().appended_in = 1;
  static int calls = 0;
  const auto run = [&](int32_t abi_minor, double alpha) {
    MockTables tables;
    tables.plugin.abi_minor = abi_minor;
    tables.device.memory_type = OAR_DEVICE_CPU;
    tables.device.streams = nullptr;
    tables.kernels[0].op = "elu";
    tables.kernels[0].supports = nullptr;
    tables.kernels[0].run = [](void*, const oar_plugin_call*) {
      ++calls;
      return OAR_OK;
    };
    const Registry registry(import_plugin(tables.plugin));
    float value = -1;
    const oar_tensor x = oar_host_tensor(&value, OAR_F32, 0, nullptr);
    const oar_elu_options options = {sizeof options, alpha};
    dispatch(registry, elu, nullptr, std::array{&x, &x}, &options);
  };
  EXPECT_TRUE(
      fails_with("elu: device \"mock\" (provider \"only\") cannot do this call: alpha: expected "
                 "its default, as "
                 "the plug-in's abi_minor is 0, got a value that needs 1",
                 [&] { run(0, 2); }));
  EXPECT_EQ(calls, 0);
  run(0, 1);  // the default
  run(1, 2);
  run(2, 2);  // a plug-in from a later release
  EXPECT_EQ(calls, 3);
}

TEST(Loader, GivesAKernelTheOperandsOfTheFunctionThatItNames) {
  std::array<float, 2> values = {};
  const std::array<int64_t, 2> ones = {1, 1};
  const oar_tensor vector = oar_host_tensor(values.data(), OAR_F32, 1, ones.data());
  const oar_tensor matrix = oar_host_tensor(values.data(), OAR_F32, 2, ones.data());
  const oar_tensor loss = oar_host_tensor(&values[1], OAR_F32, 0, nullptr);
  static std::string seen;  // a character for each operand
  const auto run = [&](const char* function, const oar_tensor* bias) {
    MockTables tables;
    tables.device.memory_type = OAR_DEVICE_CPU;
    tables.device.streams = nullptr;
    tables.kernels[1].op = function;
    tables.kernels[1].workspace_bytes = nullptr;
    tables.kernels[1].run = [](void*, const oar_plugin_call* call) {
      seen.clear();
      for (int i = 0; i < call->input_count + call->output_count; ++i) {
        seen += call->operands[i] == nullptr ? '-' : i < call->input_count ? 'i' : 'o';
      }
      return OAR_OK;
    };
    const std::array<const oar_tensor*, 14> operands = {&vector, &matrix, &vector, &matrix, nullptr,
                                                        nullptr, nullptr, bias,    nullptr, &loss};
    dispatch(Registry(import_plugin(tables.plugin)), find_op("linear_kl_div"), nullptr, operands,
             nullptr);
    return seen;
  };
  EXPECT_EQ(run("linear_kl_div", nullptr), "iiii---o--");
  EXPECT_EQ(run("linear_kl_div_v2", &vector), "iiii---i-o----");
  EXPECT_TRUE(
      fails_with("linear_bias: expected none, as the plug-in's kernel is that of oar_linear_kl_div",
                 [&] { run("linear_kl_div", &vector); }));
  EXPECT_TRUE(fails_with("has no kernel", [&] { run("linear_kl_div_v3", nullptr); }));
}

TEST(Loader, AddsNoDeviceOfAPluginWithATakenName) {
  EXPECT_TRUE(refused(flawed("taken_name"),
                      "device: expected a name of its own, got \"reference\", which is taken"));
  EXPECT_TRUE(fails_with("got \"innocent\"", [] { oarlock::find_device("innocent"); }));
}

TEST(Loader, LoadsAFileOnceAndPassesOnItsFailures) {
  oarlock::load_plugin(flawed("none"));
  oarlock::load_plugin(flawed("none"));
  oarlock::Context context({.device = "overheated"});
  std::vector<float> x(3);
  EXPECT_TRUE(fails_with("relu: device \"overheated\": the chip is too hot",
                         [&] { oarlock::relu(context, x, x); }));
  EXPECT_TRUE(fails_with(
      "tanh: device \"overheated\" (provider \"only\") has no kernel for this op in float32",
      [&] { oarlock::tanh(context, x, x); }));
}

TEST(Loader, ReadsTheEnvironmentOnlyWhenADeviceIsMissing) {
  Registry registry({reference::backend()}, discover_plugins);
  registry.device_named("reference");
  set_variable("OARLOCK_PLUGINS",
               concat(flawed("absent"), kPathListSeparator, kPathListSeparator, flawed("none")));
  EXPECT_TRUE(registry.device_named("overheated").is_host());
  set_variable("OARLOCK_PLUGINS", "");
  EXPECT_TRUE(fails_with("got \"npu\"; a plug-in did not load: \"" + flawed("absent"),
                         [&] { registry.device_named("npu"); }));
  EXPECT_TRUE(fails_with("device \"cuda\" is unavailable: this Oarlock was built without it", [&] {
    registry.select(nullptr, nullptr, {kCudaMemory, 0});
  }));
}

TEST(Loader, ChecksEveryTable) {
  using T = MockTables;
  EXPECT_TRUE(refused_after("devices[0]: expected a table of at least",
                            [](T& t) { t.device.struct_size -= 8; }));
  EXPECT_TRUE(refused_after("devices[0].memory: expected a table of at least",
                            [](T& t) { t.memory.struct_size = 0; }));
  EXPECT_TRUE(refused_after("devices[0].streams: expected a table of at least",
                            [](T& t) { t.streams.struct_size = 8; }));
  EXPECT_TRUE(refused_after("providers[0].kernels[1]: expected a table of at least",
                            [](T& t) { t.kernels[1].struct_size = 16; }));
  EXPECT_TRUE(refused_after("memory: expected a table, got a null pointer",
                            [](T& t) { t.device.memory = nullptr; }));
  EXPECT_TRUE(refused_after("expected allocate, free", [](T& t) { t.memory.free = nullptr; }));
  EXPECT_TRUE(refused_after("all seven", [](T& t) { t.streams.wait_event = nullptr; }));
  EXPECT_TRUE(refused_after("expected op and run", [](T& t) { t.kernels[0].run = nullptr; }));
  EXPECT_TRUE(refused_after("got \"a:1\"", [](T& t) { t.device.name = "a:1"; }));
  EXPECT_TRUE(refused_after("at least one", [](T& t) { t.device.provider_count = 0; }));
  EXPECT_TRUE(
      refused_after("streams: expected none", [](T& t) { t.device.memory_type = OAR_DEVICE_CPU; }));
}

TEST(Loader, TakesALaterReleasesLongerTablesAndUnknownOps) {
  struct Longer {
    oar_plugin_kernel kernel;
    int64_t later_field;
  };
  MockTables tables;
  std::array<Longer, 2> kernels = {{{tables.kernels[0], -1}, {tables.kernels[0], -1}}};
  for (Longer& longer : kernels) longer.kernel.struct_size = sizeof longer;
  kernels[0].kernel.op = "an_op_of_the_future";
  tables.provider.kernels = &kernels[0].kernel;
  tables.plugin.abi_minor = 99;
  const std::vector<Backend> backends = import_plugin(tables.plugin);
  ASSERT_EQ(backends.at(0).providers.at(0).kernels.size(), 1);
  EXPECT_EQ(backends[0].providers[0].kernels[0].op, "relu");
}

TEST(Loader, SaysWhyADeviceOrAProviderIsUnavailable) {
  MockTables tables;
  tables.provider.open = [](void*) {
    plugin_host().set_error("no vendor library");
    return OAR_UNSUPPORTED;
  };
  const Registry without_library(import_plugin(tables.plugin));
  EXPECT_TRUE(fails_with("provider \"only\" of \"mock\" is unavailable: no vendor library", [&] {
    without_library.select(nullptr, nullptr, without_library.device_named("mock").memory());
  }));
  tables.device.open = [](void*, int32_t*) {
    plugin_host().set_error("no driver");
    return OAR_UNSUPPORTED;
  };
  const Registry without_driver(import_plugin(tables.plugin));
  EXPECT_TRUE(fails_with("device \"mock\" is unavailable: no driver",
                         [&] { without_driver.device_named("mock"); }));
}

conformance::OpReport check_relu(const MockTables& tables) {
  Registry registry({reference::backend()});
  registry.add(&tables, [&] { return import_plugin(tables.plugin); });
  return conformance::check(registry, {"mock:1", "", "relu"}).at(1);
}

TEST(DeviceConformance, PacksWhatAKernelDeclinesOrCountsItApart) {
  MockTables tables;
  const conformance::OpReport packed = check_relu(tables);
  EXPECT_EQ(packed.failures, std::vector<std::string>());
  EXPECT_EQ(packed.declined, 0);

  tables.memory.copy_tensor = nullptr;
  const conformance::OpReport bare = check_relu(tables);
  EXPECT_GT(bare.declined, 0);
  EXPECT_EQ(bare.cases + bare.declined, packed.cases);
}

TEST(DeviceConformance, CatchesAKernelThatDoesNothing) {
  MockTables tables;
  tables.kernels[0].run = [](void*, const oar_plugin_call*) { return OAR_OK; };
  EXPECT_FALSE(check_relu(tables).failures.empty());
}

}  // namespace
}  // namespace oar::test
