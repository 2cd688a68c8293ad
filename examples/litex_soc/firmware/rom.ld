/* Code in ROM and data in SRAM, with the symbols that LiteX's crt0.S needs. */
INCLUDE generated/regions.ld
ENTRY(_start)

SECTIONS {
  .text : { KEEP(*(.text)) *(.text.*) *(.rodata .rodata.* .srodata .srodata.*) . = ALIGN(4); } > rom
  .data : { _fdata = .; *(.data .data.* .sdata .sdata.*) . = ALIGN(4); _edata = .; } > sram AT > rom
  .bss : { _fbss = .; *(.sbss .sbss.* .bss .bss.* COMMON) . = ALIGN(4); _ebss = .; } > sram
}

_fdata_rom = LOADADDR(.data);
_fstack = ORIGIN(sram) + LENGTH(sram);
PROVIDE(isr = _start);  /* No interrupt is enabled. */
