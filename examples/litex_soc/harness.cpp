// Clocks the SoC and prints what its UART sends, until the end of the text or of argv[1] cycles.
#include <cstdio>
#include <cstdlib>

#include "Vtop.h"

constexpr int END_OF_TRANSMISSION = 4;

int main(int, char **argv) {
  Vtop soc;
  soc.serial_source_ready = 1;
  for (long left = std::atol(argv[1]); left > 0; left--) {
    soc.sys_clk = 0;
    soc.eval();
    if (soc.serial_source_valid) {
      if (soc.serial_source_data == END_OF_TRANSMISSION) return EXIT_SUCCESS;
      std::putchar(soc.serial_source_data);
    }
    soc.sys_clk = 1;
    soc.eval();
  }
  return EXIT_FAILURE;
}
