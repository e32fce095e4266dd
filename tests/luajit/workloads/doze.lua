-- Sleeps for three parts of the time and works for one. Prints the share that it slept.
local common = require("common")
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *time);")

local MONOTONIC, time = 1, ffi.new("long[2]")

local function now()
  ffi.C.clock_gettime(MONOTONIC, time)
  return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

local function rest()
  for _ = 1, 3 do ffi.C.poll(nil, 0, 5) end
end

local function work()
  local deadline = now() + 0.005
  while now() < deadline do common.C.leaf_a(1000) end
end

local function doze(seconds)
  local start, asleep = now(), 0
  while now() - start < seconds do
    work()
    local before = now()
    rest()
    asleep = asleep + now() - before
  end
  print(asleep / (now() - start))
end

doze(tonumber(arg[1]))
