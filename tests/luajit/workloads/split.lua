-- Two hot loops under one caller, with three parts of the time to one. Prints the first's share.
local function heavy(rounds)
  local x = 1
  for i = 1, rounds do x = (x * 1.0001 + i) % 1000 end
  return x
end

local function light(rounds)
  local x = 1
  for i = 1, rounds do x = (x * 1.0001 + i) % 1000 end
  return x
end

local function caller(seconds)
  local in_heavy, in_light = 0, 0
  while in_heavy + in_light < seconds do
    local rounds = math.random(1e5, 2e5) -- So that it cannot keep step with the samples.
    local start = os.clock()
    heavy(3 * rounds)
    local middle = os.clock()
    light(rounds)
    in_heavy, in_light = in_heavy + middle - start, in_light + os.clock() - middle
  end
  print(in_heavy / (in_heavy + in_light))
end

caller(tonumber(arg[1]))
