# deep.rb DEPTH: see deep.c.
def leaf
  x = i = 0
  while i < 5000
    x = (x * 31 + i) & 0xffff
    i += 1
  end
  x
end

def descend(depth)
  (depth > 1 ? descend(depth - 1) : leaf) + 1
end

def now_ns
  Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
end

depth = Integer(ARGV[0])
$stdout.sync = true
$stdin.each_line do |line|
  units = Integer(line)
  descend(depth) while units.zero?
  times = [now_ns]
  units.times do
    descend(depth)
    times << now_ns
  end
  puts times.join(" ")
end
