// What both C hosts need.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sample.h"

#define CHECK(condition)                                                                    \
  do {                                                                                      \
    if (!(condition)) {                                                                     \
      const OpsmithError *error = sample_last_error();                                      \
      fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, error ? error->message : ""); \
      exit(1);                                                                              \
    }                                                                                       \
  } while (0)

// Whether a call is refused with these words.
#define REFUSED(call, words) ((call) == -1 && strstr(sample_last_error()->message, words))

#define COUNT(array) ((int32_t)(sizeof(array) / sizeof((array)[0])))
#define SIZES(...) ((int64_t[]){__VA_ARGS__})
#define FLOATS(...) ((float[]){__VA_ARGS__})

static DLTensor floats(void *data, int32_t rank, int64_t *shape) {
  DLTensor tensor = {data, {kDLCPU, 0}, rank, {kDLFloat, 32, 1}, shape, NULL, 0};
  return tensor;
}

static DLTensor indices(void *data, int32_t rank, int64_t *shape) {
  DLTensor tensor = {data, {kDLCPU, 0}, rank, {kDLInt, 64, 1}, shape, NULL, 0};
  return tensor;
}

// DLManagedTensorVersioned, which the header only names.
typedef struct Managed {
  uint32_t version[2];
  void *context;
  void (*deleter)(struct Managed *);
  uint64_t flags;
  DLTensor tensor;
} Managed;
