// A .dwp file holds the sections of many .dwo files end to end, and an index of who has which part
// (DWARF 5, section 7.3.5; version 2 is GNU's form of it for DWARF 4).
#pragma once

#include "dwarf_image.h"

// Cuts a package's sections down to one unit's. False if it has no such unit.
bool usp_dwarf_package_narrow(struct usp_dwarf_source *source, uint64_t unit_id);
