-- What the workloads share.
local ffi = require("ffi")
ffi.cdef([[
int leaf_a(int rounds);
int leaf_b(int rounds);
int call_back(int (*callback)(int), int argument);
int poll(void *fds, unsigned long count, int milliseconds);
]])

local common = {C = ffi.load("./native.so"), native = require("native")}

-- Calls `work` until it has had its share of CPU time.
function common.for_seconds(seconds, work)
  local deadline = os.clock() + seconds
  while os.clock() < deadline do
    work()
  end
end

-- It stays in the interpreter, so that each `work` starts a trace of its own.
jit.off(common.for_seconds)

return common
