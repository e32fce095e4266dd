-- A request handler for nginx that calls C before and after it yields.
local C = require("common").C
local text = ("x"):rep(20000)

local function price()
  for _ = 1, 100 do C.leaf_a(20000) end
end

local function digest()
  for _ = 1, 100 do ngx.md5(text) end
end

local function handle()
  price()
  ngx.sleep(0.001)
  digest()
  ngx.say("done")
end

return {handle = handle}
