# One thread compresses without the global lock while another runs Ruby and collects garbage.
# Prints the CPU time of each.
require_relative "common"
require "zlib"

DATA_TO_COMPRESS = Random.new(1).bytes(1 << 20).tr("\x00-\xdf".b, "a-f".b)

def compress = Zlib::Deflate.deflate(DATA_TO_COMPRESS)

def calculate
  100_000.times { |number| number * 3 }
  GC.start
end

def timed(seconds, &job)
  start = cpu_time
  repeat_for(seconds, &job)
  cpu_time - start
end

seconds = Float(ARGV[0])
puts [Thread.new { timed(seconds * 0.4) { compress } },
      Thread.new { timed(seconds * 0.6) { calculate } }].map(&:value)
