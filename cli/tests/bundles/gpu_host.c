// Plays a framework that has a context, a stream and an allocator of its own on a GPU.

#include <dlfcn.h>

#include "host.h"

static void *driver, *stream;
static int live;

// Every argument of these calls is passed as a word.
static void cuda(const char *name, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) {
  int (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
  *(void **)&function = dlsym(driver, name);
  CHECK(function && !function(a, b, c, d));
}

static void *gpu_memory(size_t bytes) {
  void *address;
  cuda("cuMemAllocAsync", (uintptr_t)&address, bytes, (uintptr_t)stream, 0);
  return address;
}

static DLTensor uploaded(DLTensor tensor, size_t bytes) {
  void *address = gpu_memory(bytes);
  cuda("cuMemcpyHtoDAsync_v2", (uintptr_t)address, (uintptr_t)tensor.data, bytes, (uintptr_t)stream);
  tensor.data = address;
  tensor.device.device_type = kDLCUDA;
  return tensor;
}

static int holds(const DLTensor *tensor, const float *values, size_t count) {
  float found[8];
  cuda("cuMemcpyDtoH_v2", (uintptr_t)found, (uintptr_t)tensor->data, count * sizeof(float), 0);
  return tensor->device.device_type == kDLCUDA && !memcmp(found, values, count * sizeof(float));
}

static void release(Managed *managed) {
  live--;
  cuda("cuMemFreeAsync", (uintptr_t)managed->tensor.data, (uintptr_t)stream, 0, 0);
  free(managed);
}

static int allocate(DLTensor *prototype, struct DLManagedTensorVersioned **made, void *context,
                    void (*set_error)(void *, const char *, const char *)) {
  (void)context, (void)set_error;
  Managed managed = {{1, 0}, NULL, release, 0, *prototype};
  managed.tensor.data = gpu_memory((size_t)prototype->shape[0] * prototype->dtype.bits / 8);
  *made = memcpy(malloc(sizeof managed), &managed, sizeof managed);
  live++;
  return 0;
}

// `waits` counts how often this thread has waited for the device.
void play(uint64_t (*waits)(void)) {
  void *context;
  CHECK((driver = dlopen("libcuda.so", RTLD_NOW)));
  cuda("cuInit", 0, 0, 0, 0);
  cuda("cuDevicePrimaryCtxRetain", (uintptr_t)&context, 0, 0, 0);
  cuda("cuCtxSetCurrent", (uintptr_t)context, 0, 0, 0);
  cuda("cuStreamCreate", (uintptr_t)&stream, 1, 0, 0);

  OpsmithEnvironment environment = {sizeof environment, stream, allocate, 0};
  OpsmithAny result = opsmith_none(), none = opsmith_none();
  DLTensor x = uploaded(floats(FLOATS(1, 2, 3, 4), 2, SIZES(2, 2)), 16), turned = x;
  turned.strides = SIZES(1, 2);
  CHECK(!sample_times(&environment, &x, &turned, &result) && live == 1);
  CHECK(holds(opsmith_result(&result, 0), FLOATS(1, 6, 6, 16), 4));
  opsmith_release(&result);
  CHECK(live == 0);
  DLTensor on_cpu = floats(FLOATS(1), 2, SIZES(1, 1));
  CHECK(REFUSED(sample_times(&environment, &x, &on_cpu, &result), "`b` is on cpu"));

  DLTensor good = uploaded(indices(SIZES(1), 2, SIZES(1, 1)), 8);
  DLTensor bad = uploaded(indices(SIZES(9), 2, SIZES(1, 1)), 8);
  CHECK(REFUSED(sample_lookup(&environment, &x, &bad, 1, &result), "index 9 is outside") && live == 0);

  CHECK(!__tvm_ffi_opsmith__defer_checks(NULL, NULL, 0, &none));
  uint64_t before = waits();
  CHECK(!sample_lookup(&environment, &x, &good, 1, &result));
  opsmith_release(&result);
  CHECK(!sample_lookup(&environment, &x, &bad, 1, &result));
  opsmith_release(&result);
  DLTensor slope = uploaded(floats(FLOATS(1, 1, 1, 1), 2, SIZES(2, 2)), 16);
  CHECK(!sample_descend(&environment, &x, &slope, 1, &result) && waits() == before);
  CHECK(REFUSED(__tvm_ffi_opsmith__settle(NULL, NULL, 0, &none), "lookup: index 9"));
  CHECK(REFUSED(__tvm_ffi_opsmith__end_deferral(NULL, NULL, 0, &none), "lookup: index 9"));
  CHECK(REFUSED(__tvm_ffi_opsmith__end_deferral(NULL, NULL, 0, &none), "is not deferring"));
  // The step after the failure changed nothing, and the device is still of use.
  CHECK(!sample_descend(&environment, &turned, &slope, 1, &result) && holds(&x, FLOATS(0, 1, 2, 3), 4));

  // The work really is queued on the environment's stream.
  cuda("cuStreamDestroy_v2", (uintptr_t)stream, 0, 0, 0);
  CHECK(REFUSED(sample_descend(&environment, &x, &slope, 1, &result), "CUDA could not"));
}
