-- Never leaves one loop, or one call to C, once it has said that it is there.
local common = require("common")
local ffi = require("ffi")

local function spin()
  local x = 1
  for i = 1, math.huge do x = (x * 1.0001 + i) % 1000 end
end

local function wait()
  for i = 1, math.huge do ffi.C.poll(nil, 0, math.floor(i / 1000) * 1e6) end
end

local function outer()
  print("ready")
  io.stdout:flush()
  if arg[1] == "spin" then spin() else wait() end
end

common.native.call(function() coroutine.wrap(function() outer() end)() end)
