// Calls the sample bundle on the CPU, with no library but its own.

#include "host.h"

#ifdef WITH_TVM_FFI
#include <tvm/ffi/c_api.h>
#define SAME(ours, own, theirs, their) \
  _Static_assert(sizeof(ours) == sizeof(theirs) && offsetof(ours, own) == offsetof(theirs, their), #ours)
SAME(OpsmithAny, as, TVMFFIAny, v_int64);
SAME(OpsmithObject, kind, TVMFFIObject, type_index);
SAME(OpsmithObject, deleter, TVMFFIObject, deleter);
SAME(Managed, tensor, DLManagedTensorVersioned, dl_tensor);
_Static_assert(offsetof(OpsmithArray, count) == sizeof(TVMFFIObject) + offsetof(TVMFFISeqCell, size), "array");
_Static_assert(OPSMITH_INT == (int)kTVMFFIInt && OPSMITH_BOOL == (int)kTVMFFIBool &&
                   OPSMITH_FLOAT == (int)kTVMFFIFloat && OPSMITH_C_STRING == (int)kTVMFFIRawStr &&
                   OPSMITH_TENSOR_POINTER == (int)kTVMFFIDLTensorPtr &&
                   OPSMITH_TENSOR == (int)kTVMFFITensor && OPSMITH_ARRAY == (int)kTVMFFIArray,
               "kinds");
#endif

static int holds(const DLTensor *tensor, int64_t rows, const float *values, size_t count) {
  return tensor && tensor->shape[0] == rows && !memcmp(tensor->data, values, count * sizeof(float));
}

static void typed_calls(void) {
  OpsmithAny result = opsmith_none();
  DLTensor x = floats(FLOATS(1, 3, -2, 4), 2, SIZES(2, 2));
  CHECK(!sample_shares(NULL, &x, NULL, &result));
  CHECK(holds(opsmith_result(&result, 0), 2, FLOATS(0.25, 0.75, -1, 2), 4));
  opsmith_release(&result);

  // Backwards through memory, from an offset.
  DLTensor flipped = x;
  flipped.strides = SIZES(-1, -2);
  flipped.byte_offset = 3 * sizeof(float);
  CHECK(!sample_every_nth(NULL, &flipped, SIZES(1, 2), &result));
  CHECK(holds(opsmith_result(&result, 0), 2, FLOATS(4, -2), 2));
  opsmith_release(&result);

  DLTensor line = floats(x.data, 1, SIZES(4)), empty = floats(NULL, 1, SIZES(0));
  OpsmithAny items[] = {opsmith_tensor(&empty), opsmith_tensor(&line)};
  CHECK(!sample_chain(NULL, items, 2, &result) && holds(opsmith_result(&result, 0), 4, x.data, 4));
  opsmith_release(&result);
  CHECK(!sample_convert(NULL, &line, "i32", &result));
  CHECK(((int32_t *)opsmith_result(&result, 0)->data)[2] == -2);
  opsmith_release(&result);
}

static void gradients(void) {
  OpsmithAny made = opsmith_none(), gradient = opsmith_none();
  DLTensor x = floats(FLOATS(1, -1, 2), 1, SIZES(3)), seed = floats(FLOATS(5, 7), 1, SIZES(2));
  OpsmithAny input = opsmith_tensor(&x);
  CHECK(!__tvm_ffi_positives__forward(NULL, &input, 1, &made));
  CHECK(holds(opsmith_result(&made, 0), 2, FLOATS(1, 2), 2));

  // The backward does not read `x`, so a stand-in will do.
  OpsmithArray room;
  OpsmithAny outline[] = {opsmith_string("f32"), opsmith_int(3)}, arguments[8];
  int32_t count = 0;
  arguments[count++] = opsmith_array(&room, outline, 2);
  for (int saved = 2; opsmith_result(&made, saved); saved++) {
    arguments[count++] = opsmith_tensor(opsmith_result(&made, saved));
  }
  arguments[count++] = opsmith_tensor(&seed);
  arguments[count++] = opsmith_none();
  arguments[count++] = opsmith_int(1);
  CHECK(!__tvm_ffi_positives__backward(NULL, arguments, count, &gradient));
  CHECK(holds(opsmith_result(&gradient, 0), 3, FLOATS(5, 0, 7), 3));
  opsmith_release(&gradient);

  seed.shape[0] = 1;
  CHECK(REFUSED(__tvm_ffi_positives__backward(NULL, arguments, count, &gradient), "the seed has shape [1]"));
  arguments[1] = opsmith_tensor(&x);
  CHECK(REFUSED(__tvm_ffi_positives__backward(NULL, arguments, count, &gradient), "saved value 0 is f32"));
  arguments[count - 1] = opsmith_int(2);
  CHECK(REFUSED(__tvm_ffi_positives__backward(NULL, arguments, count, &gradient), "it has none"));
  opsmith_release(&made);
}

static void the_callers_memory(void) {
  OpsmithAny result = opsmith_none();
  _Alignas(16) float memory[8] = {1, 2, 3, 4};
  DLTensor all = floats(memory, 1, SIZES(4)), rest = floats(memory + 4, 1, SIZES(4));
  OpsmithAny arguments[] = {opsmith_tensor(&all), opsmith_tensor(&all), opsmith_tensor(&rest)};
  CHECK(!__tvm_ffi_times(NULL, arguments, 3, &result) && result.kind == OPSMITH_NONE);
  CHECK(holds(&rest, 4, FLOATS(1, 4, 9, 16), 4));
  rest.shape[0] = 3;
  CHECK(REFUSED(__tvm_ffi_times(NULL, arguments, 3, &result), "result 0 is f32 of shape [4]"));

  DLTensor even = floats(memory, 1, SIZES(2)), ones = floats(FLOATS(1, 1), 1, SIZES(2));
  even.strides = SIZES(2);
  CHECK(!sample_descend(NULL, &even, &ones, 0.5, &result) && holds(&all, 4, FLOATS(0.5, 2, 2.5, 4), 4));

  // Each new value comes from old ones, though the two tensors overlap.
  DLTensor later = floats(memory + 1, 1, SIZES(3)), earlier = floats(memory, 1, SIZES(3));
  CHECK(!sample_descend(NULL, &later, &earlier, 1, &result) && holds(&all, 4, FLOATS(0.5, 1.5, 0.5, 1.5), 4));
  even.strides = SIZES(0);
  CHECK(REFUSED(sample_descend(NULL, &even, &ones, 1, &result), "share an element"));
}

static int live, budget = 1;
static void *last;

static void release(Managed *managed) {
  live--;
  free(managed->tensor.data);
  free(managed);
}

static int allocate(DLTensor *prototype, struct DLManagedTensorVersioned **made, void *context,
                    void (*set_error)(void *, const char *, const char *)) {
  if (budget-- <= 0) {
    set_error(context, "MemoryError", "the budget is spent");
    return -1;
  }
  Managed managed = {{1, 0}, NULL, release, 0, *prototype};
  managed.tensor.data = last = malloc((size_t)prototype->shape[0] * prototype->dtype.bits / 8);
  *made = memcpy(malloc(sizeof managed), &managed, sizeof managed);
  live++;
  return 0;
}

static void the_callers_allocator(void) {
  OpsmithAny result = opsmith_none();
  OpsmithEnvironment environment = {sizeof environment, NULL, allocate, 0};
  DLTensor x = floats(FLOATS(2, 3), 1, SIZES(2));
  CHECK(!sample_times(&environment, &x, &x, &result) && live == 1);
  CHECK(opsmith_result(&result, 0)->data == last && holds(opsmith_result(&result, 0), 2, FLOATS(4, 9), 2));
  opsmith_release(&result);
  CHECK(REFUSED(sample_times(&environment, &x, &x, &result), "the budget is spent") && live == 0);
}

static void refusals(void) {
  OpsmithAny result = opsmith_none();
  DLTensor x = floats(FLOATS(1, 2), 2, SIZES(2, 1)), index = indices(SIZES(7), 2, SIZES(1, 1)), bad;
  CHECK(REFUSED(sample_lookup(NULL, &x, &index, 1, &result), "lookup: index 7 is outside axis 0 of `x`"));
  CHECK(!strcmp(sample_last_error()->kind, "index") && sample_last_error()->size == 2);
  CHECK(REFUSED(sample_times(NULL, &index, &index, &result), "in this bundle it must be one of f16, f32"));
  CHECK(REFUSED(sample_times(NULL, &x, NULL, &result), "`b` is none, but must be a tensor"));
  CHECK(REFUSED(sample_every_nth(NULL, &x, SIZES(1, -1), &result), "`step[1]` is -1"));
  CHECK(REFUSED(__tvm_ffi_times(NULL, NULL, 0, &result), "takes 2 arguments, but got 0"));
  bad = x, bad.byte_offset = 1;
  CHECK(REFUSED(sample_times(NULL, &x, &bad, &result), "can lie at the address"));
  bad = x, bad.dtype.bits = 8, bad.dtype.code = kDLInt;
  CHECK(REFUSED(sample_times(NULL, &x, &bad, &result), "`b`: it holds i8"));
  bad = x, bad.shape = SIZES(2, -1);
  CHECK(REFUSED(sample_times(NULL, &x, &bad, &result), "no tensor has rank 2, shape [2, -1]"));
  bad = x, bad.device.device_type = (DLDeviceType)8;
  CHECK(REFUSED(sample_times(NULL, &x, &bad, &result), "ops run on the CPU or on CUDA"));
  CHECK(result.kind == OPSMITH_NONE);
}

int main(void) {
  OpsmithAny threads = opsmith_int(1), result = opsmith_none();
  CHECK(!__tvm_ffi_opsmith__set_num_threads(NULL, &threads, 1, &result));
  typed_calls();
  gradients();
  the_callers_memory();
  the_callers_allocator();
  refusals();
  puts("all is well");
}
