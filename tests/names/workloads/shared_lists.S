// DWARF 4 in which each of 20,000 functions has the same list of 20,000 ranges.
	.text
	.type	code, %function
code:	.skip	16
	.size	code, 16

	.section .debug_abbrev
	.byte	1, 0x11, 1, 0x55, 0x17, 0, 0 // A unit, with children and DW_AT_ranges.
	.byte	2, 0x2e, 0, 0x55, 0x17, 0, 0 // A function, with DW_AT_ranges.
	.byte	0

	.section .debug_info
	.long	2f - 1f
1:	.short	4
	.long	0
	.byte	8, 1
	.long	0
	.rept	20000
	.byte	2
	.long	0
	.endr
	.byte	0
2:
	.section .debug_ranges
	.rept	20000
	.quad	code, code + 16
	.endr
	.quad	0, 0
