-- Spins under the given number of calls, which are Lua's own or go through C.
local common = require("common")
local depth, through_c = tonumber(arg[2]), arg[3] == "c"

local function spin()
  for _ = 1, 100 do common.C.leaf_a(10000) end
end

local function descend(left)
  if left == 0 then
    common.for_seconds(tonumber(arg[1]), spin)
  elseif through_c then
    common.native.call(descend, left - 1)
  else
    descend(left - 1)
  end
end

descend(depth - 1)
