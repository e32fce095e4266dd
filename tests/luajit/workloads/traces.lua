-- What happens in and around compiled code. Each case runs under a frame with its name.
local common = require("common")
local C = common.C
local cases = {}

local function checked(i)
  if i < 0 then return 0 end
  return C.leaf_a(1000) + 1 -- Call in checked.
end
local function wrapper(i) return checked(i) + 1 end

function cases.inlined()
  for i = 1, 1000 do wrapper(i) end
end

local function arithmetic(x)
  if x > 1e9 then return 1 end
  return ((x * 1.5 + 1) / 1.25 + 2) / 1.125 + 3
end

function cases.inlined_arithmetic()
  local x = 1
  for _ = 1, 1e5 do x = arithmetic(x) end
end

-- Its snapshot is the last before the caller's call to C.
local function brief(i)
  if i < 0 then return 0 end
  return 1
end

function cases.returned()
  for i = 1, 1000 do
    brief(i)
    C.leaf_b(1000) -- Call in returned.
  end
end

local function branch_a(i) if i % 7 > 8 then return 0 end return C.leaf_a(1000) + 1 end
local function branch_b(i) if i % 5 > 8 then return 0 end return C.leaf_b(1000) + 1 end

function cases.side_traces()
  for i = 1, 1000 do
    if i % 2 == 0 then branch_a(i) else branch_b(i) end
  end
end

local closures = {}
for n = 1, 20 do
  closures[n] = function(i) if i < -n then return 0 end return C.leaf_a(1000) + 1 end
end

function cases.many_closures()
  for i = 1, 1000 do
    local closure = closures[i % 20 + 1]
    closure(i)
  end
end

local proxy = setmetatable({}, {__index = function(_, i) return wrapper(i) + 1 end})
local function variadic(...) return proxy[...] + 1 end

function cases.inlined_frames()
  for i = 1, 1000 do pcall(variadic, i) end
end

local function fibonacci(n)
  if n < 2 then return n end
  return fibonacci(n - 1) + fibonacci(n - 2)
end

function cases.recursion()
  fibonacci(24)
end

-- More values than registers, so that the trace has a large frame.
local spilling do
  local names, steps = {}, {}
  for n = 1, 60 do
    names[n], steps[n] = "v" .. n, ("v%d = v%d + i"):format(n, n)
  end
  local source = "local C, %s = ..., %s for i = 1, 1000 do %s C.leaf_a(1000) end return %s"
  local list = table.concat(names, ",")
  spilling = loadstring(
    source:format(list, ("0.5,"):rep(59) .. "0.5", table.concat(steps, " "), list), "=spilling")
end

function cases.spills()
  spilling(C)
end

local function power(x) return math.sin(x * 1e15) + 1 end -- A large angle is slow.

function cases.library()
  local x = 0.5
  for _ = 1, 1e4 do x = power(x) end
  return x
end

local text
function repeated(count) text = string.rep("ab", count) end

function cases.routines()
  for i = 1, 1000 do repeated(1000 + i) end
  return text
end

local function straight_a() return C.leaf_a(1000) + 1 end
local function straight_b() return C.leaf_b(1000) + 1 end
local holder = {first = straight_a, second = straight_b}

-- Neither the stack nor the table says which function runs.
function cases.swapped()
  local first, second = straight_a, straight_b
  for _ = 1, 1000 do
    first, second = second, first
    first()
    local taken = holder.first
    holder.first, holder.second = holder.second, taken
    taken()
  end
end

local kept = {}

function cases.collector()
  for i = 1, 1e4 do kept[i] = {} end
end

-- No side trace is compiled, so every other round leaves through the exit handler.
function cases.exits()
  local sum = 0
  for i = 1, 1e4 do
    if i % 2 == 0 then sum = sum + i end
  end
end

-- A long trace, or else the time would go to the system calls that map each trace's memory.
local compiled = loadstring(
  "local x = ... for i = 1, 70 do "
  .. ("x = math.max(x, i) * 0.5 + math.min(x, 3) / (i + 1) - math.abs(x - i) "):rep(100) .. "end",
  "=compiled")

function cases.compiler()
  jit.flush()
  compiled(1)
end

-- Each prototype and trace takes the address of one that has gone, and differs only in its names.
local generation = 0
function cases.churn()
  generation = generation + 1
  local side = generation % 2 == 0 and "a" or "b"
  local source = ("local function work_@(C) for _ = 1, 500 do C.leaf_@(5000) end end work_@(...)")
  local chunk = loadstring(source:gsub("@", side), "=chunk_" .. side)
  chunk(C)
  chunk = nil
  jit.flush()
  collectgarbage()
end

for i = 2, #arg do
  local name = arg[i]
  jit.flush()
  jit.opt.start(name == "exits" and "maxside=0" or "maxside=100")
  kept = {}
  collectgarbage()
  local case = loadstring(("local %s = ... return function() %s() end"):format(name, name), "=case")
  jit.off(case, true)
  common.for_seconds(tonumber(arg[1]), case(cases[name]))
end
