// The driver's platform in a LiteX SoC to which `add_mxu` has added a core.
#ifndef MXU_LITEX_H
#define MXU_LITEX_H

#include "mxu_driver.h"

// Its window is the upper half of main RAM, which leaves the lower half to the firmware.
extern struct mxu_device mxu_litex;

#endif
