-- deep.lua DEPTH: see deep.c.
local function leaf()
  local x = 0
  for i = 1, 50000 do
    x = (x * 31 + i) % 65521
  end
  return x
end

local function descend(depth)
  return (depth > 1 and descend(depth - 1) or leaf()) + 1
end

for line in io.lines() do
  for _ = 1, tonumber(line) do
    descend(tonumber(arg[1]))
  end
  print("done")
  io.stdout:flush()
end
