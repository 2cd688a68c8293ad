// SPDX-License-Identifier: Apache-2.0
// Runs a model that `mxu embed` wrote on an mxu core of any configuration.
// It is C99, and needs no heap, no C library and no floating-point arithmetic.
#ifndef MXU_DRIVER_H
#define MXU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#include "mxu_registers.h"

#ifdef __cplusplus
extern "C" {
#endif

// The version of `struct mxu_model`. A header from `mxu embed` checks it.
#define MXU_MODEL_FORMAT 2

// Put this before an array of bytes or of bf16, and the driver copies it a word at a time.
#ifdef __GNUC__
#define MXU_WORD_ALIGNED __attribute__((aligned(4)))
#else
#define MXU_WORD_ALIGNED
#endif

// What the platform provides. Give it an initializer, so that the members you leave out are NULL.
struct mxu_device {
  // Access to the register at a byte offset. They must order it with accesses to the window.
  uint32_t (*read)(void *context, uint32_t offset);
  void (*write)(void *context, uint32_t offset, uint32_t value);
  // Called between polls of a busy core: sleep, or wait for its interrupt. It may be NULL.
  void (*pause)(void *context);
  void *context;
  // Memory that both can reach, as this processor sees it and as the core's bus does.
  uint8_t *window;          // Aligned to 4 bytes, or with the hooks below to a cache line
  uint32_t window_address;  // A multiple of MXU_PAGE_BYTES
  uint32_t window_pages;
  // For a window that is cached and not coherent; else NULL. Each range starts and ends a multiple
  // of 256 bytes into the window. Either hook may also be a flush (clean, then invalidate) of more.
  // Returns once all that the processor wrote to the range is in memory.
  void (*clean)(void *context, void *start, size_t bytes);
  // Makes the processor's next reads of the range come from memory.
  void (*invalidate)(void *context, void *start, size_t bytes);
};

// Only an input can be of bytes.
enum mxu_format { MXU_FLOAT32 = 0, MXU_BFLOAT16, MXU_INT8, MXU_UINT8 };

// Row-major, little-endian values at a byte offset in the window.
struct mxu_tensor {
  const char *name;
  uint32_t offset, elements;
  uint32_t format;  // An mxu_format
  uint32_t rank;
  const uint32_t *shape;  // `rank` sizes, the outermost first. NULL for a scalar.
};

struct mxu_model {
  uint32_t version;                       // Of the instruction set
  uint32_t config[MXU_CONFIG_REGISTERS];  // What the registers from MXU_REG_ROWS on must hold
  uint32_t pages;                         // Of window that it needs
  const uint8_t *constants, *code;        // The constants go to offset 0.
  uint32_t constants_bytes, code_bytes, code_offset;
  const struct mxu_tensor *inputs, *outputs;
  uint32_t input_count, output_count;
};

enum mxu_status {
  MXU_OK = 0,
  MXU_NO_CORE,        // The registers are not those of an mxu core.
  MXU_WRONG_VERSION,  // The core is older than the model needs, or newer than this driver.
  MXU_WRONG_CONFIG,   // The model was compiled for another core.
  MXU_BAD_WINDOW,     // It is too small, is not aligned, or runs past the end of the bus.
  MXU_BAD_TENSOR,     // The model has no such input or output, or the values do not suit it.
  MXU_BUSY,           // A program is still running.
  MXU_TIMEOUT,        // The polls ran out, and the program runs on: wait again, or abort it.
  MXU_HALTED          // It stopped short. MXU_REG_CAUSE and MXU_REG_PC say why and where.
};

// Checks that the model suits the core and the window, copies it in, and cleans its pages.
// Call it once, first.
enum mxu_status mxu_load(const struct mxu_device *device, const struct mxu_model *model);

// `index` counts from 0 in the model's order, and `count` must be the tensor's `elements`. Each call
// suits a tensor of any format: values in that format are copied, and others converted. A bf16 is
// the upper half of a float's bits, rounded to nearest, ties to even. An input of int8 or uint8
// takes only values that it can hold, and is left as it was if one is refused.
enum mxu_status mxu_set_input(const struct mxu_device *device, const struct mxu_model *model,
                              size_t index, const float *values, size_t count);
enum mxu_status mxu_set_input_bf16(const struct mxu_device *device, const struct mxu_model *model,
                                   size_t index, const uint16_t *values, size_t count);
enum mxu_status mxu_set_input_int8(const struct mxu_device *device, const struct mxu_model *model,
                                   size_t index, const int8_t *values, size_t count);
enum mxu_status mxu_set_input_uint8(const struct mxu_device *device, const struct mxu_model *model,
                                    size_t index, const uint8_t *values, size_t count);

// These invalidate the output, and then read it.
enum mxu_status mxu_get_output(const struct mxu_device *device, const struct mxu_model *model,
                               size_t index, float *values, size_t count);
enum mxu_status mxu_get_output_bf16(const struct mxu_device *device, const struct mxu_model *model,
                                    size_t index, uint16_t *values, size_t count);

// Cleans all the inputs, so you may also write one in place, at `window + offset`.
enum mxu_status mxu_start(const struct mxu_device *device, const struct mxu_model *model);

// Pauses up to `polls` times for the program to end, and clears the interrupt if it has.
enum mxu_status mxu_wait(const struct mxu_device *device, uint32_t polls);

// Asks the program to stop. `mxu_wait` then says when it has.
void mxu_abort(const struct mxu_device *device);

// One of MXU_COUNTER_*, for the last program. Its two halves agree only once that has ended.
uint64_t mxu_counter(const struct mxu_device *device, uint32_t counter);

#ifdef __cplusplus
}
#endif

#endif
