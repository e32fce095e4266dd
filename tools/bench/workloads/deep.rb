# deep.rb DEPTH: see deep.c.
def leaf
  x = i = 0
  while i < 20_000
    x = (x * 31 + i) & 0xffff
    i += 1
  end
  x
end

def descend(depth)
  (depth > 1 ? descend(depth - 1) : leaf) + 1
end

$stdout.sync = true
$stdin.each_line do |line|
  Integer(line).times { descend(Integer(ARGV[0])) }
  puts "done"
end
