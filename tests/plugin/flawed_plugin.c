/* A plug-in for host memory, built once for each FLAW_ macro. Its relu always fails. */
#include <oarlock/plugin.h>

#ifdef FLAW_NO_ENTRY
OAR_API int some_other_function(void) { return 0; }
#else

static const oar_plugin_host* host;

static oar_status run(void* self, const oar_plugin_call* call) {
  (void)self;
  (void)call;
  host->set_error("the chip is too hot");
  return OAR_DEVICE_ERROR;
}

static const oar_plugin_kernel kernel = {
    .struct_size = sizeof kernel, .op = "relu", .dtype = {2, 32, 1}, .run = run};
static const oar_plugin_provider provider = {sizeof provider, "only", &kernel, 1, NULL};

#define DEVICE(text)                                                                         \
  {                                                                                          \
    .struct_size = sizeof(oar_plugin_device), .name = (text), .memory_type = OAR_DEVICE_CPU, \
    .providers = &provider, .provider_count = 1                                              \
  }

const oar_plugin* oar_plugin_entry(const oar_plugin_host* given) {
#ifdef FLAW_TAKEN_NAME
  static const oar_plugin_device devices[] = {DEVICE("innocent"), DEVICE("reference")};
#else
  static const oar_plugin_device devices[] = {DEVICE("overheated")};
#endif
  static oar_plugin plugin = {sizeof plugin, OAR_PLUGIN_ABI_MAJOR, OAR_PLUGIN_ABI_MINOR, devices,
                              sizeof devices / sizeof devices[0]};
  const oar_plugin* result = &plugin;
  host = given;
#if defined(FLAW_WRONG_MAJOR)
  plugin.abi_major = OAR_PLUGIN_ABI_MAJOR + 1;
#elif defined(FLAW_SHORT_TABLE)
  plugin.struct_size = offsetof(oar_plugin, devices);
#elif defined(FLAW_REFUSES)
  host->set_error("the licence has run out");
  result = NULL;
#endif
  return result;
}

#endif
