# Keeps overwriting its own frames and code objects, and ends with a stretch in good order.
require_relative "common"

def damaged = [1].each { Native.scribble(300_000) }
def mended = Native.burn(300_000)

repeat_for(Float(ARGV[0])) do
  20.times { damaged }
  GC.start
end
repeat_for(0.3) { mended }
puts "unharmed"
