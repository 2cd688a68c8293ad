// SPDX-License-Identifier: Apache-2.0
#include "mxu_driver.h"

#define BUS_PAGES (UINT32_MAX / MXU_PAGE_BYTES + 1)
#define SIGN 0x80000000u
#define INFINITE 0x7f800000u
#define FRACTION_BITS 23
#define ONE (1u << FRACTION_BITS)  // The hidden bit of a significand, and the exponent's lowest
#define BIAS 127u
#define BF16_NAN 0x7fc0u
#define NOT_A_BYTE 256

// Four bytes of an array of any type. The window is reached only by volatile words, so that no
// compiler narrows an access, or makes a loop into a call to memcpy.
#ifdef __GNUC__
typedef uint32_t __attribute__((may_alias)) word;
#else
typedef uint32_t word;
#endif

// Numbers are handled as the bits of floats, so that a processor without an FPU needs no library.

// To nearest, ties to even. Rounding a NaN's bits could make an infinity of it.
static inline uint32_t to_bf16(uint32_t fp32) {
  if ((fp32 & ~SIGN) > INFINITE) return BF16_NAN;
  return (fp32 + 0x7fffu + (fp32 >> 16 & 1u)) >> 16;
}

// Of a number from -128 to 255.
static inline uint32_t from_integer(int32_t value) {
  static const uint8_t top_bit[16] = {0, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3};
  if (!value) return 0;
  const uint32_t magnitude = (uint32_t)(value < 0 ? -value : value);
  const uint32_t top = magnitude < 16 ? top_bit[magnitude] : 4u + top_bit[magnitude >> 4];
  const uint32_t fraction = (magnitude << (FRACTION_BITS - top)) - ONE;
  return (value < 0 ? SIGN : 0) | (BIAS + top) << FRACTION_BITS | fraction;
}

// NOT_A_BYTE unless it is a whole number from -255 to 255.
static int32_t to_integer(uint32_t fp32) {
  if (!(fp32 & ~SIGN)) return 0;
  const uint32_t exponent = (fp32 & ~SIGN) >> FRACTION_BITS, significand = ONE | (fp32 & (ONE - 1));
  if (exponent < BIAS || exponent > BIAS + 7) return NOT_A_BYTE;
  const uint32_t point = FRACTION_BITS + BIAS - exponent, whole = significand >> point;
  if (whole << point != significand) return NOT_A_BYTE;
  return fp32 & SIGN ? -(int32_t)whole : (int32_t)whole;
}

// The logarithm of the bytes in a value.
static uint32_t size_shift(uint32_t format) {
  return format == MXU_FLOAT32 ? 2 : format == MXU_BFLOAT16 ? 1 : 0;
}

static inline uint32_t value_at(const void *values, uint32_t format, size_t n) {
  if (format == MXU_FLOAT32) return ((const word *)values)[n];
  if (format == MXU_BFLOAT16) return (uint32_t)((const uint16_t *)values)[n] << 16;
  if (format == MXU_INT8) return from_integer(((const int8_t *)values)[n]);
  return from_integer(((const uint8_t *)values)[n]);
}

static inline uint32_t in_format(uint32_t fp32, uint32_t format) {
  if (format == MXU_FLOAT32) return fp32;
  return format == MXU_BFLOAT16 ? to_bf16(fp32) : (uint8_t)to_integer(fp32);
}

static int all_fit(const void *values, uint32_t given, size_t count, uint32_t format) {
  if (format == given || size_shift(format)) return 1;
  const int32_t lowest = format == MXU_INT8 ? INT8_MIN : 0;
  for (size_t n = 0; n < count; n++) {
    const int32_t value = to_integer(value_at(values, given, n));
    if (value < lowest || value > lowest + UINT8_MAX) return 0;
  }
  return 1;
}

// Copying to and from the window, which is little-endian whatever the processor is.

static inline int is_little_endian(void) {
  const word one = 1;
  return *(const uint8_t *)&one;
}

static inline uint32_t little_endian(uint32_t x) {
  if (is_little_endian()) return x;
  return x << 24 | (x & 0xff00u) << 8 | (x >> 8 & 0xff00u) | x >> 24;
}

static int is_aligned(const void *pointer) { return (uintptr_t)pointer % sizeof(word) == 0; }

// Everything in the window is padded, so the last word may be filled up with zeros.
static void write_bytes(volatile word *to, const uint8_t *from, size_t bytes) {
  if (is_aligned(from))
    for (; bytes >= 4; bytes -= 4, from += 4) *to++ = *(const word *)(const void *)from;
  while (bytes) {
    uint32_t packed = 0;
    for (uint32_t shift = 0; shift < 32 && bytes; shift += 8, bytes--)
      packed |= (uint32_t)*from++ << shift;
    *to++ = little_endian(packed);
  }
}

static void write_rounded(volatile word *to, const word *from, size_t count) {
  for (; count >= 2; count -= 2, from += 2)
    *to++ = little_endian(to_bf16(from[0]) | to_bf16(from[1]) << 16);
  if (count) *to = little_endian(to_bf16(*from));
}

static void write_widened(volatile word *to, const uint8_t *from, size_t count) {
  for (; count >= 2; count -= 2, from += 2)
    *to++ = little_endian(from_integer(from[0]) >> 16 | from_integer(from[1]));
  if (count) *to = little_endian(from_integer(*from) >> 16);
}

// Any format to any other. The functions above do the usual pairs several times as fast.
static void write_converted(volatile word *to, uint32_t format, const void *values, uint32_t given,
                            size_t count) {
  const uint32_t bits = 8u << size_shift(format);
  for (size_t n = 0; n < count;) {
    uint32_t packed = 0;
    for (uint32_t shift = 0; shift < 32 && n < count; shift += bits, n++)
      packed |= in_format(value_at(values, given, n), format) << shift;
    *to++ = little_endian(packed);
  }
}

static void read_floats(word *to, const volatile word *from, uint32_t format, size_t count) {
  if (format == MXU_FLOAT32) {
    while (count--) *to++ = little_endian(*from++);
    return;
  }
  for (; count >= 2; count -= 2) {
    const uint32_t pair = little_endian(*from++);
    *to++ = pair << 16;
    *to++ = pair & 0xffff0000u;
  }
  if (count) *to = little_endian(*from) << 16;
}

static void read_bf16(uint16_t *to, const volatile word *from, uint32_t format, size_t count) {
  if (format == MXU_FLOAT32) {
    while (count--) *to++ = (uint16_t)to_bf16(little_endian(*from++));
    return;
  }
  if (is_little_endian() && is_aligned(to))
    for (; count >= 2; count -= 2, to += 2) *(word *)(void *)to = *from++;
  while (count) {
    uint32_t pair = little_endian(*from++);
    for (int half = 0; half < 2 && count; half++, count--, pair >>= 16) *to++ = (uint16_t)pair;
  }
}

// The core and its window.

static uint32_t get(const struct mxu_device *device, uint32_t offset) {
  return device->read(device->context, offset);
}

static void set(const struct mxu_device *device, uint32_t offset, uint32_t value) {
  device->write(device->context, offset, value);
}

static volatile word *window_at(const struct mxu_device *device, uint32_t offset) {
  return (volatile word *)(void *)(device->window + offset);
}

// With the padding that keeps any other tensor out of its last cache line.
static uint32_t padded_bytes(const struct mxu_tensor *tensor) {
  const uint32_t bytes = tensor->elements << size_shift(tensor->format);
  return (bytes + MXU_PROGRAM_ALIGNMENT - 1) & ~(MXU_PROGRAM_ALIGNMENT - 1);
}

// Whether the processor may touch the model's pages now.
static enum mxu_status check_window(const struct mxu_device *device,
                                    const struct mxu_model *model) {
  if (!is_aligned(device->window) || device->window_address % MXU_PAGE_BYTES ||
      model->pages > device->window_pages ||
      model->pages > BUS_PAGES - device->window_address / MXU_PAGE_BYTES)
    return MXU_BAD_WINDOW;
  return get(device, MXU_REG_BUSY) ? MXU_BUSY : MXU_OK;
}

enum mxu_status mxu_load(const struct mxu_device *device, const struct mxu_model *model) {
  if (get(device, MXU_REG_IDENTITY) != MXU_IDENTITY) return MXU_NO_CORE;
  const uint32_t version = get(device, MXU_REG_VERSION);
  if (version > MXU_VERSION || version < model->version) return MXU_WRONG_VERSION;
  for (uint32_t n = 0; n < MXU_CONFIG_REGISTERS; n++)
    if (get(device, MXU_REG_ROWS + 4 * n) != model->config[n]) return MXU_WRONG_CONFIG;
  const enum mxu_status status = check_window(device, model);
  if (status) return status;
  write_bytes(window_at(device, 0), model->constants, model->constants_bytes);
  write_bytes(window_at(device, model->code_offset), model->code, model->code_bytes);
  // All of it: a line left dirty by the window's last user could be evicted over the core's work.
  if (device->clean)
    device->clean(device->context, device->window, (size_t)model->pages * MXU_PAGE_BYTES);
  return MXU_OK;
}

static enum mxu_status set_input(const struct mxu_device *device, const struct mxu_model *model,
                                 size_t index, const void *values, uint32_t given, size_t count) {
  if (index >= model->input_count) return MXU_BAD_TENSOR;
  const struct mxu_tensor *tensor = &model->inputs[index];
  const uint32_t format = tensor->format;
  if (count != tensor->elements || !all_fit(values, given, count, format)) return MXU_BAD_TENSOR;
  const enum mxu_status status = check_window(device, model);
  if (status) return status;
  volatile word *to = window_at(device, tensor->offset);
  if (given == format && (is_little_endian() || !size_shift(format)))
    write_bytes(to, (const uint8_t *)values, count << size_shift(format));
  else if (given == MXU_FLOAT32 && format == MXU_BFLOAT16)
    write_rounded(to, (const word *)values, count);
  else if (given == MXU_UINT8 && format == MXU_BFLOAT16)
    write_widened(to, (const uint8_t *)values, count);
  else
    write_converted(to, format, values, given, count);
  return MXU_OK;
}

enum mxu_status mxu_set_input(const struct mxu_device *device, const struct mxu_model *model,
                              size_t index, const float *values, size_t count) {
  return set_input(device, model, index, values, MXU_FLOAT32, count);
}

enum mxu_status mxu_set_input_bf16(const struct mxu_device *device, const struct mxu_model *model,
                                   size_t index, const uint16_t *values, size_t count) {
  return set_input(device, model, index, values, MXU_BFLOAT16, count);
}

enum mxu_status mxu_set_input_int8(const struct mxu_device *device, const struct mxu_model *model,
                                   size_t index, const int8_t *values, size_t count) {
  return set_input(device, model, index, values, MXU_INT8, count);
}

enum mxu_status mxu_set_input_uint8(const struct mxu_device *device, const struct mxu_model *model,
                                    size_t index, const uint8_t *values, size_t count) {
  return set_input(device, model, index, values, MXU_UINT8, count);
}

static enum mxu_status get_output(const struct mxu_device *device, const struct mxu_model *model,
                                  size_t index, void *values, uint32_t wanted, size_t count) {
  if (index >= model->output_count) return MXU_BAD_TENSOR;
  const struct mxu_tensor *tensor = &model->outputs[index];
  if (count != tensor->elements) return MXU_BAD_TENSOR;
  const enum mxu_status status = check_window(device, model);
  if (status) return status;
  if (device->invalidate)
    device->invalidate(device->context, device->window + tensor->offset, padded_bytes(tensor));
  const volatile word *from = window_at(device, tensor->offset);
  if (wanted == MXU_FLOAT32)
    read_floats((word *)values, from, tensor->format, count);
  else
    read_bf16((uint16_t *)values, from, tensor->format, count);
  return MXU_OK;
}

enum mxu_status mxu_get_output(const struct mxu_device *device, const struct mxu_model *model,
                               size_t index, float *values, size_t count) {
  return get_output(device, model, index, values, MXU_FLOAT32, count);
}

enum mxu_status mxu_get_output_bf16(const struct mxu_device *device, const struct mxu_model *model,
                                    size_t index, uint16_t *values, size_t count) {
  return get_output(device, model, index, values, MXU_BFLOAT16, count);
}

// In one call, as they lie side by side, and some platforms can only clean a whole cache.
static void clean_inputs(const struct mxu_device *device, const struct mxu_model *model) {
  uint32_t start = UINT32_MAX, end = 0;
  const struct mxu_tensor *input = model->inputs;
  for (uint32_t left = model->input_count; left; left--, input++) {
    if (input->offset < start) start = input->offset;
    if (input->offset + padded_bytes(input) > end) end = input->offset + padded_bytes(input);
  }
  if (start < end) device->clean(device->context, device->window + start, end - start);
}

enum mxu_status mxu_start(const struct mxu_device *device, const struct mxu_model *model) {
  const enum mxu_status status = check_window(device, model);
  if (status) return status;
  if (device->clean) clean_inputs(device, model);
  set(device, MXU_REG_WINDOW_BASE, device->window_address);
  set(device, MXU_REG_WINDOW_PAGES, model->pages);
  set(device, MXU_REG_PROGRAM, model->code_offset);
  set(device, MXU_REG_CONTROL, MXU_CONTROL_START);
  return MXU_OK;
}

enum mxu_status mxu_wait(const struct mxu_device *device, uint32_t polls) {
  // A bus that never answers keeps the core busy, so a deadlock ends the wait too.
  while (get(device, MXU_REG_BUSY) && get(device, MXU_REG_CAUSE) != MXU_CAUSE_DEADLOCK) {
    if (!polls--) return MXU_TIMEOUT;
    if (device->pause) device->pause(device->context);
  }
  set(device, MXU_REG_INTERRUPT, 1);
  return get(device, MXU_REG_CAUSE) == MXU_CAUSE_DONE ? MXU_OK : MXU_HALTED;
}

void mxu_abort(const struct mxu_device *device) { set(device, MXU_REG_CONTROL, MXU_CONTROL_ABORT); }

uint64_t mxu_counter(const struct mxu_device *device, uint32_t counter) {
  const uint32_t low = get(device, counter);
  return (uint64_t)get(device, counter + 4) << 32 | low;
}
