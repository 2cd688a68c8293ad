// Printing and timing with no C library. The SoC needs `timer_uptime`.
#ifndef CONSOLE_H
#define CONSOLE_H

#include <generated/csr.h>

static inline void print_character(char character) {
  while (uart_txfull_read()) continue;
  uart_rxtx_write(character);
}

static inline void print(const char *text) {
  while (*text) print_character(*text++);
}

static inline void print_number(uint32_t number, uint32_t base) {
  if (number >= base) print_number(number / base, base);
  print_character("0123456789abcdef"[number % base]);
}

// This character ends the simulation.
static inline void finish(void) { print_character('\4'); }

static inline uint32_t cycles(void) {
  timer0_uptime_latch_write(1);
  return (uint32_t)timer0_uptime_cycles_read();
}

#endif
