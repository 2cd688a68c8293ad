#include "mxu_litex.h"

#include <generated/mem.h>
#include <generated/soc.h>
#include <system.h>

#define WINDOW_BYTES (MAIN_RAM_SIZE / 2)
#define WINDOW_BASE (MAIN_RAM_BASE + WINDOW_BYTES)

// The registers are uncached, and VexRiscv keeps its accesses to the bus in order.
static uint32_t read_register(void *context, uint32_t offset) {
  return *(volatile uint32_t *)((uintptr_t)context + offset);
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
  *(volatile uint32_t *)((uintptr_t)context + offset) = value;
}

// Serves to clean and to invalidate. The CPU's own cache is write-through, and is simply emptied.
// LiteX's L2 cache takes no commands, but it is direct-mapped: reading the address that is one
// cache's size away evicts a line, and writes it back if it is dirty.
static void flush(void *context, void *start, size_t bytes) {
  (void)context;
  flush_cpu_dcache();
#ifdef CONFIG_L2_SIZE
  if (bytes > CONFIG_L2_SIZE) {
    flush_l2_cache();
    return;
  }
  for (uintptr_t address = (uintptr_t)start; address < (uintptr_t)start + bytes; address += 4)
    (void)*(volatile uint32_t *)(address ^ CONFIG_L2_SIZE);
#endif
}

struct mxu_device mxu_litex = {
    .read = read_register,
    .write = write_register,
    .context = (void *)MXU_BASE,
    .window = (uint8_t *)WINDOW_BASE,
    .window_address = WINDOW_BASE,
    .window_pages = WINDOW_BYTES / MXU_PAGE_BYTES,
    .clean = flush,
    .invalidate = flush,
};
