-- deep.lua DEPTH: see deep.c.
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *now);")
local CLOCK_MONOTONIC, now = 1, ffi.new("long[2]")

local function now_ns()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, now)
  return tonumber(now[0]) * 1e9 + tonumber(now[1])
end

local function leaf()
  local x = 0
  for i = 1, 12000 do
    x = (x * 31 + i) % 65521
  end
  return x
end

local function descend(depth)
  return (depth > 1 and descend(depth - 1) or leaf()) + 1
end

local depth = tonumber(arg[1])
for line in io.lines() do
  local units = tonumber(line)
  while units == 0 do
    descend(depth)
  end
  local times = {now_ns()}
  for i = 1, units do
    descend(depth)
    times[i + 1] = now_ns()
  end
  for i, time in ipairs(times) do
    times[i] = string.format("%d", time)
  end
  print(table.concat(times, " "))
  io.stdout:flush()
end
