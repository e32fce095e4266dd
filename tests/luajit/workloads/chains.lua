-- Two call chains that take turns every few microseconds, in the same slots of the stack.
local common = require("common")
local C = common.C

local function a_inner(rounds) return C.leaf_a(rounds) + 1 end
local function a_middle(rounds) return a_inner(rounds) + 1 end
local function a_outer(rounds) return a_middle(rounds) + 1 end

local function b_inner(rounds) return C.leaf_b(rounds) + 1 end
local function b_middle(rounds) return b_inner(rounds) + 1 end
local function b_outer(rounds) return b_middle(rounds) + 1 end

local rounds = tonumber(arg[2])
common.for_seconds(tonumber(arg[1]), function()
  for _ = 1, 1000 do
    a_outer(rounds)
    b_outer(rounds)
  end
end)
