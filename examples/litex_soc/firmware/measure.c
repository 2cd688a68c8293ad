// Prints the cycles that the driver takes for each value, between SRAM and the window in SDRAM.
// The window is flushed from the caches before each, and cleaning is timed on its own.
#include "console.h"
#include "mxu_litex.h"

#define COUNT 1024
#define PAGES 4

static const struct mxu_tensor tensors[] = {
    [MXU_FLOAT32] = {.offset = 0, .elements = COUNT, .format = MXU_FLOAT32},
    [MXU_BFLOAT16] = {.offset = 0, .elements = COUNT, .format = MXU_BFLOAT16},
    [MXU_UINT8] = {.offset = 0, .elements = COUNT, .format = MXU_UINT8},
};
static const struct mxu_model model = {
    .pages = PAGES, .inputs = tensors, .outputs = tensors, .input_count = 4, .output_count = 2};

static union {
  float value;
  uint32_t bits;
} floats[COUNT];
static MXU_WORD_ALIGNED uint16_t halves[COUNT];
static MXU_WORD_ALIGNED uint8_t bytes[COUNT];

static void report(const char *what, uint32_t taken, enum mxu_status status) {
  const uint32_t tenths = (10 * taken + COUNT / 2) / COUNT;
  print(what);
  print(status ? ": refused " : ": ");
  print_number(tenths / 10, 10);
  print(".");
  print_number(tenths % 10, 10);
  print("\n");
}

#define MEASURE(what, call)                                         \
  do {                                                              \
    mxu_litex.clean(NULL, mxu_litex.window, COUNT * sizeof(float)); \
    const uint32_t start = cycles();                                \
    const enum mxu_status status = (call);                          \
    report(what, cycles() - start, status);                         \
  } while (0)

int main(void) {
  struct mxu_device *device = &mxu_litex;
  float *values = &floats[0].value;
  for (uint32_t n = 0; n < COUNT; n++) {
    floats[n].bits = 0x43000000u | n % 128 << 16;  // 128 to 255
    bytes[n] = (uint8_t)n;
  }
  device->invalidate = NULL;

  print("cycles for each value\n");
  MEASURE("float to fp32", mxu_set_input(device, &model, MXU_FLOAT32, values, COUNT));
  MEASURE("float to bf16", mxu_set_input(device, &model, MXU_BFLOAT16, values, COUNT));
  MEASURE("float to bytes", mxu_set_input(device, &model, MXU_UINT8, values, COUNT));
  MEASURE("bf16 to bf16", mxu_set_input_bf16(device, &model, MXU_BFLOAT16, halves, COUNT));
  MEASURE("bytes to bytes", mxu_set_input_uint8(device, &model, MXU_UINT8, bytes, COUNT));
  MEASURE("bytes to bf16", mxu_set_input_uint8(device, &model, MXU_BFLOAT16, bytes, COUNT));
  MEASURE("float from fp32", mxu_get_output(device, &model, MXU_FLOAT32, values, COUNT));
  MEASURE("float from bf16", mxu_get_output(device, &model, MXU_BFLOAT16, values, COUNT));
  MEASURE("bf16 from bf16", mxu_get_output_bf16(device, &model, MXU_BFLOAT16, halves, COUNT));

  mxu_set_input(device, &model, MXU_FLOAT32, values, COUNT);
  const uint32_t start = cycles();
  device->clean(NULL, device->window, COUNT * sizeof(float));
  report("cleaning fp32", cycles() - start, MXU_OK);
  finish();
  return 0;
}
