/* Devices and their memory, for callers without a framework. <oarlock/oarlock.h> includes this.
 *
 * A memory handle goes into a tensor's `data`, and an offset into its `byte_offset`. On some
 * devices a handle is not an address, so add nothing to it. A NULL stream is the device's default
 * one; a stream of the caller's own, such as a cudaStream_t or a cl_command_queue, does as well. */
#ifndef OARLOCK_DEVICE_H_
#define OARLOCK_DEVICE_H_

/* NOLINTBEGIN(modernize-*): this header is C. */

#include <oarlock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Adds the devices of a shared library written against <oarlock/plugin.h>: all of them, or none.
 * Loading the same file again does nothing. */
OAR_API oar_status oar_load_plugin(const char* path);

/* Where the tensors of the device with this name live: "cpu", "cuda:1", "opencl". */
OAR_API oar_status oar_find_device(const char* name, oar_device* device);

/* The handle of 0 bytes is NULL. Work that is already queued may go on using freed memory. */
OAR_API oar_status oar_allocate(oar_device device, size_t bytes, void** handle);
OAR_API oar_status oar_free(oar_device device, void* handle);

/* Both come after the stream's earlier work, and return when `host` is no longer in use. */
OAR_API oar_status oar_upload(oar_device device, void* stream, const void* host, void* handle,
                              uint64_t offset, size_t bytes);
OAR_API oar_status oar_download(oar_device device, void* stream, void* handle, uint64_t offset,
                                size_t bytes, void* host);

/* Wait for all of a device's work, or for one stream's. A kernel that has met a bad value since the
 * last report makes them return OAR_OUT_OF_RANGE, once. */
OAR_API oar_status oar_synchronize(oar_device device);
OAR_API oar_status oar_synchronize_stream(oar_device device, void* stream);

/* A device that does its work at once has only the NULL stream, and gives that. */
OAR_API oar_status oar_create_stream(oar_device device, void** stream);
OAR_API oar_status oar_destroy_stream(oar_device device, void* stream);

/* Holds the later work of `stream` until the work now in `other` is done, without blocking. */
OAR_API oar_status oar_wait_for_stream(oar_device device, void* stream, void* other);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif /* OARLOCK_DEVICE_H_ */
