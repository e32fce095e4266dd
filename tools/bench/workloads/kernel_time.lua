-- kernel_time.lua [phases|server] [SECONDS]: see kernel_time.c. The long calls go through Lua's
-- own library. The short calls and the faults are made by compiled traces.
local ffi = require("ffi")
ffi.cdef([[
  int access(const char *path, int mode);
  int clock_gettime(int clock, long *now);
  char *mmap(void *address, size_t size, int protection, int flags, int fd, long offset);
  int munmap(void *address, size_t size);
  int usleep(unsigned microseconds);
]])
local PROCESS_CLOCK, THREAD_CLOCK, READ_WRITE, PRIVATE_ANONYMOUS = 2, 3, 3, 0x22
local PAGE, CHUNK_PAGES, PHASE_ROUNDS, NAP_US = 4096, 256, 6, 200
local now, random = ffi.new("long[2]"), assert(io.open("/dev/urandom", "rb"))

local function compute(units)
  local x = 0
  for i = 1, units * 100 do
    x = (x * 31 + i) % 65521
  end
  return x
end

local function long_calls(pages)
  for left = pages, 1, -CHUNK_PAGES do
    random:read(math.min(left, CHUNK_PAGES) * PAGE)
  end
end

local function short_calls(count)
  for _ = 1, count do
    ffi.C.access("/usr/bin/env", 0)
  end
end

local function page_faults(pages)
  for left = pages, 1, -CHUNK_PAGES do
    local memory = ffi.C.mmap(nil, CHUNK_PAGES * PAGE, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0)
    for page = 0, math.min(left, CHUNK_PAGES) - 1 do
      memory[page * PAGE] = 1
    end
    ffi.C.munmap(memory, CHUNK_PAGES * PAGE)
  end
end

local function read_clock(clock)
  ffi.C.clock_gettime(clock, now)
  return tonumber(now[0]) + tonumber(now[1]) / 1e9
end

-- A Lua function has only the name by which it is called.
local function call(name, units)
  if name == "compute" then
    compute(units)
  elseif name == "long_calls" then
    long_calls(units)
  elseif name == "short_calls" then
    short_calls(units)
  else
    page_faults(units)
  end
end

local parts = {
  {name = "compute", share = 0.1}, {name = "long_calls", share = 0.4},
  {name = "short_calls", share = 0.3}, {name = "page_faults", share = 0.2},
}
local server, duration, spent = arg[1] == "server", tonumber(arg[2] or 3), 0
while spent < duration do
  local phases = math.min(duration / PHASE_ROUNDS, duration - spent)
  for _, part in ipairs(parts) do
    local seconds = part.share * (server and 0.002 + 0.003 * math.random() or phases)
    local units = 1 + (part.done and math.floor(seconds * part.done / part.spent) or 0)
    local start = read_clock(THREAD_CLOCK)
    call(part.name, units)
    seconds = read_clock(THREAD_CLOCK) - start
    part.spent, part.done = (part.spent or 0) + seconds, (part.done or 0) + units
    spent = spent + seconds
    if server then
      ffi.C.usleep(NAP_US)
    end
  end
end
for _, part in ipairs(parts) do
  print(string.format("truth %s %.6f", part.name, part.spent))
end
print(string.format("truth total %.6f", read_clock(PROCESS_CLOCK)))
