-- Two chains of tiny functions, so that most samples fall inside a call or a return. Each function
-- is a chunk of its own, named for its chain and depth, and calls the next in the given way.
local common = require("common")
local ffi = require("ffi")

local ways = {
  plain = "return function(x) return inner(x) + 1 end",
  padded = "return function(x) local p, q, r = x, x, x return inner(x) + p + q + r end",
  tested = "return function(x) if x < 0 then return 0 end return inner(x) + x % 3 end",
  results = "return function(x) local p, q = inner(x) return p, inner, q end",
  varargs = "return function(...) return inner(...) + 1 end",
  pcall = "return function(x) local _, y = pcall(inner, x) return y end",
  builtins = "return function(x) return inner(math.floor(x / 2) + #string.sub('abc', 2)) + 1 end",
  index = [[local t = setmetatable({}, {__index = function(_, x) return inner(x) end})
    return function(x) return t[x] + 1 end]],
  call = [[local t = setmetatable({}, {__call = function(_, x) return inner(x) end})
    return function(x) return t(x) + 1 end]],
  coroutine = [[local resume = coroutine.wrap(function(x)
      while true do x = coroutine.yield((inner(x))) end
    end)
    return function(x) return resume(x) + 1 end]],
  c = "return function(x) native.call(inner, x) return x end",
  callback = [[local callback = ffi.cast('int (*)(int)', inner)
    return function(x) return C.call_back(callback, x) + 1 end]],
  error = [[local function fail(x) inner(x) error(x, 0) end
    return function(x) pcall(fail, x) return x end]],
}

local function build(side, first, last, step)
  local chain = loadstring("return ...", ("=%s%d"):format(side, #arg - 1))
  for i = last, first, -step do
    local name = ("=%s%d"):format(side, math.abs(i - first))
    local source = "local inner, native, C, ffi = ... " .. ways[arg[i]]
    chain = assert(loadstring(source, name))(chain, common.native, common.C, ffi)
  end
  return chain
end

local a, b = build("a", 2, #arg, 1), build("b", #arg, 2, -1)
common.for_seconds(tonumber(arg[1]), function()
  for i = 1, 20000 do
    a(i)
    b(i)
  end
end)
