-- Reaches one hot loop in every way that Lua has, and prints the traceback of each.
local common = require("common")
local ffi = require("ffi")
local seconds = tonumber(arg[1])
local current

local function spin()
  local x = 1
  for i = 1, 2e5 do
    x = (x * 1.0001 + i) % 1000
  end
  return x
end

local function hot()
  print(debug.traceback(current) .. "\n") common.for_seconds(seconds, function() spin() end)
  return 1
end

local cases = {}

function global_function() hot() end

function cases.names()
  local object = {}
  function object:method() global_function() end
  local holder = {field = function() object:method() end}
  local function as_upvalue() holder.field() end
  local function as_local() as_upvalue() end
  local array = {function() as_local() end}
  array[1]()
end

function cases.protected_calls()
  local function inner() hot() end
  local function outer() assert(xpcall(inner, error)) end
  assert(pcall(outer))
end

function cases.error_handler()
  local function fail() error("expected") end
  xpcall(fail, function() hot() end)
end

function cases.metamethods()
  local meta = {}
  local object = setmetatable({}, meta)
  local other = setmetatable({}, meta)
  function meta.__index() object.key = 1 end
  function meta.__newindex() local _ = object + 1 end
  function meta.__add() local _ = object .. "text" end
  function meta.__concat() local _ = object < other end
  function meta.__lt() local _ = object == other end
  function meta.__eq() local _ = -object end
  function meta.__unm() object() end
  function meta.__call() hot() end
  local _ = object.key
end

function cases.varargs()
  local function inner(first, ...) hot() return first, ... end
  local function outer(...) local count = select("#", inner(0, ...)) return count end
  outer(unpack({}, 1, 300))
end

function cases.tail_calls()
  local function last() hot() end
  local function second(...) return last(...) end
  local function first() return second(1, 2) end
  first()
end

function cases.iterator()
  local function step(_, previous) if not previous then return hot() + 1 end end
  for _ in step do end
end

function cases.lua_c_lua()
  local function inner() hot() end
  local function outer() common.native.call(inner) end
  common.native.call(outer)
end

function cases.ffi_callback()
  local callback = ffi.cast("int (*)(int)", function() return hot() + 1 end)
  common.C.call_back(callback, 1)
  callback:free()
end

function cases.builtins()
  local function compare() hot() return true end
  local function replace() table.sort({2, 1}, compare) end
  local function visit() string.gsub("a", "a", replace) end
  table.foreach({1}, visit)
end

function cases.finalizer()
  getmetatable(newproxy(true)).__gc = function() hot() end
  collectgarbage()
end

function cases.hook()
  debug.sethook(function() debug.sethook() hot() end, "l")
  return nil
end

function cases.chunks()
  local unnamed = assert(loadstring("local hot = ... hot()\n-- It is named by its source."))
  local long = assert(loadstring(("\n"):rep(70000) .. "local f, g = ... f(g)", "=long"))
  local function stripped(f, g, h) f(g, h) end
  loadstring(string.dump(stripped, true), "=stripped")(long, unnamed, hot)
end

-- A traceback ends at its coroutine's start, so each resumer prints its own part.
local function resumer_part() print(debug.traceback(current, 2) .. "\n") end

function cases.coroutines()
  local function inner() coroutine.yield() hot() end
  local function outer()
    local wrapped = coroutine.wrap(inner)
    wrapped()
    resumer_part() wrapped()
  end
  resumer_part() assert(coroutine.resume(coroutine.create(outer)))
end

function cases.resumed_by_c()
  resumer_part() common.native.resume(function() hot() end)
end

function cases.other_state()
  resumer_part() common.native.other_state(([[
    local function spin() local x = 1 for i = 1, 2e5 do x = (x + i) %% 1000 end end
    local function hot()
      print(debug.traceback("%s") .. "\n") require("common").for_seconds(%f, function() spin() end)
    end
    hot()]]):format(current, seconds))
end

for name, case in pairs(cases) do
  current = name
  loadstring(("local %s = ... %s()"):format(name, name), "=case")(case)
end
