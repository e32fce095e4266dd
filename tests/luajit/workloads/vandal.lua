-- Overwrites its own Lua state, stack, functions and prototypes while C code runs, and mends them
-- before it returns.
local common = require("common")

local function victim()
  common.native.vandalise(victim, tonumber(arg[1]))
end

coroutine.wrap(function() pcall(function() victim() end) end)()
print("survived")
