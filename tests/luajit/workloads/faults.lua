-- faults.lua SECONDS: a coroutine spends its time in page faults, and calls nothing meanwhile.
local common = require("common")
local ffi = require("ffi")
ffi.cdef([[
char *mmap(void *address, size_t size, int protection, int flags, int fd, long offset);
int munmap(void *address, size_t size);
]])

local PAGE, PAGES, READ_WRITE, PRIVATE_ANONYMOUS = 4096, 256, 3, 0x22

local function touch(memory)
  for page = 0, PAGES - 1 do memory[page * PAGE] = 1 end
end

local resume = coroutine.wrap(function(memory)
  while true do
    touch(memory)
    memory = coroutine.yield()
  end
end)

local function resumer(memory)
  resume(memory)
end

common.for_seconds(tonumber(arg[1]), function()
  local memory = ffi.C.mmap(nil, PAGES * PAGE, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0)
  resumer(memory)
  ffi.C.munmap(memory, PAGES * PAGE)
end)
