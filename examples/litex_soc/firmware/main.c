// Classifies each image on the core, and prints the bits of its scores.
#include "classifier.h"
#include "console.h"
#include "images.h"
#include "mxu_litex.h"

#define PIXELS CLASSIFIER_MODEL_INPUT_0_ELEMENTS
#define CLASSES CLASSIFIER_MODEL_OUTPUT_0_ELEMENTS
#define POLLS 100000

static enum mxu_status classify(const uint8_t image[PIXELS]) {
  const struct mxu_model *model = &classifier_model;
  union {
    float values[CLASSES];
    uint32_t bits[CLASSES];
  } scores;
  const uint32_t start = cycles();
  enum mxu_status status = mxu_set_input_uint8(&mxu_litex, model, 0, image, PIXELS);
  if (!status) status = mxu_start(&mxu_litex, model);
  if (!status) status = mxu_wait(&mxu_litex, POLLS);
  if (!status) status = mxu_get_output(&mxu_litex, model, 0, scores.values, CLASSES);
  if (status) return status;

  print_number(cycles() - start, 10);
  print(" cycles, ");
  print_number((uint32_t)mxu_counter(&mxu_litex, MXU_COUNTER_CYCLES), 10);
  print(" of them the core's: scores");
  for (size_t n = 0; n < CLASSES; n++) {
    print(" ");
    print_number(scores.bits[n], 16);
  }
  print("\n");
  return MXU_OK;
}

int main(void) {
#ifdef WITHOUT_CLEAN
  mxu_litex.clean = NULL;  // The program stays in the L2 cache, where the core cannot see it.
#endif
#ifdef WITHOUT_INVALIDATE
  mxu_litex.invalidate = NULL;  // The first image's scores stay in the caches, and are read again.
#endif
  enum mxu_status status = mxu_load(&mxu_litex, &classifier_model);
  for (size_t n = 0; n < sizeof images / sizeof *images && !status; n++)
    status = classify(images[n]);
  if (status) {
    print("the driver gave status ");
    print_number(status, 10);
    print(", and the core cause ");
    print_number(mxu_litex.read(mxu_litex.context, MXU_REG_CAUSE), 10);
    print("\n");
  }
  finish();
  return status;
}
