#ifndef OPSMITH_COMMON_1_H
#define OPSMITH_COMMON_1_H

#include <stddef.h>
#include <stdint.h>

#if defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

// As much of DLPack as a call needs, where its own header is not to be had.
#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides;  // In elements. Null for a dense tensor.
  uint64_t byte_offset;
} DLTensor;
#endif

struct DLManagedTensorVersioned;

// An argument or a result. It is TVM-FFI's TVMFFIAny, as the next two are its TVMFFIObject and array.
typedef struct {
  int32_t kind;
  uint32_t padding;
  union {
    int64_t integer;
    double number;
    const void *pointer;
  } as;
} OpsmithAny;

typedef struct {
  uint64_t references;
  int32_t kind;
  uint32_t padding;
  void (*deleter)(void *object, int flags);
} OpsmithObject;

typedef struct {
  OpsmithObject object;
  const OpsmithAny *items;
  int64_t count;
  int64_t capacity;
  void (*items_deleter)(void *items);
} OpsmithArray;

enum {
  OPSMITH_NONE = 0,
  OPSMITH_INT = 1,
  OPSMITH_BOOL = 2,
  OPSMITH_FLOAT = 3,
  OPSMITH_TENSOR_POINTER = 7,
  OPSMITH_C_STRING = 8,
  OPSMITH_TENSOR = 70,
  OPSMITH_ARRAY = 71
};

// Where a call runs. A null pointer means the default stream and the library's own memory.
typedef struct {
  size_t size;   // sizeof(OpsmithEnvironment)
  void *stream;  // A CUstream of the device's primary context. It must outlive the results.
  // Null, or a DLPackManagedTensorAllocator for the results.
  int (*allocator)(DLTensor *prototype, struct DLManagedTensorVersioned **made, void *context,
                   void (*set_error)(void *context, const char *kind, const char *message));
  int32_t deterministic;  // Whether sums on a GPU must be repeatable.
} OpsmithEnvironment;

typedef struct {
  // shape, index, empty, argument, arithmetic, type, device, memory, gradient, file or internal
  const char *kind;
  const char *message;
  const char *argument;  // The one at fault, or "".
  int64_t index;         // For a bad index: it, and the size of its axis.
  int64_t size;
} OpsmithError;

// Gives 0, or -1 for a refusal.
typedef int OpsmithFunction(const OpsmithEnvironment *environment, const OpsmithAny *arguments,
                            int32_t count, OpsmithAny *result);

OpsmithFunction __tvm_ffi_opsmith__set_num_threads;
OpsmithFunction __tvm_ffi_opsmith__set_deterministic;
OpsmithFunction __tvm_ffi_opsmith__defer_checks;
OpsmithFunction __tvm_ffi_opsmith__end_deferral;
OpsmithFunction __tvm_ffi_opsmith__settle;
OpsmithFunction __tvm_ffi_opsmith__empty_cache;

// Frees a result and all in it.
void opsmith_release(OpsmithAny *result);

static inline OpsmithAny opsmith_int(int64_t integer) {
  OpsmithAny any = {OPSMITH_INT, 0, {integer}};
  return any;
}

static inline OpsmithAny opsmith_none(void) {
  OpsmithAny any = {OPSMITH_NONE, 0, {0}};
  return any;
}

static inline OpsmithAny opsmith_bool(int flag) {
  OpsmithAny any = {OPSMITH_BOOL, 0, {flag != 0}};
  return any;
}

static inline OpsmithAny opsmith_float(double number) {
  OpsmithAny any = {OPSMITH_FLOAT, 0, {0}};
  any.as.number = number;
  return any;
}

// None, if the pointer is null.
static inline OpsmithAny opsmith_pointer(int32_t kind, const void *pointer) {
  OpsmithAny any = {pointer ? kind : 0, 0, {0}};
  any.as.pointer = pointer;
  return any;
}

static inline OpsmithAny opsmith_tensor(const DLTensor *tensor) {
  return opsmith_pointer(OPSMITH_TENSOR_POINTER, tensor);
}

static inline OpsmithAny opsmith_string(const char *text) {
  return opsmith_pointer(OPSMITH_C_STRING, text);
}

// An argument that lives in `room`, and borrows `items`.
static inline OpsmithAny opsmith_array(OpsmithArray *room, const OpsmithAny *items, int64_t count) {
  OpsmithArray array = {{UINT64_C(0x100000001), OPSMITH_ARRAY, 0, NULL}, items, count, count, NULL};
  *room = array;
  return opsmith_pointer(OPSMITH_ARRAY, room);
}

// One of a call's results, or null past the last. It is dense, and lives until `opsmith_release`.
static inline const DLTensor *opsmith_result(const OpsmithAny *result, int64_t position) {
  if (result->kind == OPSMITH_ARRAY) {
    const OpsmithArray *array = (const OpsmithArray *)result->as.pointer;
    return position >= 0 && position < array->count ? opsmith_result(array->items + position, 0) : NULL;
  }
  if (result->kind != OPSMITH_TENSOR || position != 0) return NULL;
  return (const DLTensor *)((const OpsmithObject *)result->as.pointer + 1);
}

#ifdef __cplusplus
}
#endif
#endif
