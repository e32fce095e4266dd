# Scenes with known stacks. Each ends in `work`, which first prints the stack as Ruby sees it.
require_relative "common"

SECONDS = Float(ARGV[0])
Warning[:experimental] = false
$stdout.sync = true

def work
  seen = (Thread.current[:seen] ||= {})
  stack = caller_locations(1).map { |place| "#{place.label}@#{place.lineno}" }.reverse.join(";")
  seen[stack] ||= $stdout.write("stack #{stack}\n")
  Native.burn(3_000_000)
end

def play(&scene) = repeat_for(SECONDS, &scene)

module Shop
  module Taxed
    def tax = yield
  end

  class Cart
    include Taxed
    @state = "a string that is no name"

    def self.build = new.total

    def total
      [1].each do
        tax { [1].each { work } }
      end
    end

    def match
      "text" =~ /x/
      work
    end

    def größe = work
    def original = work
    alias renamed original
    def method_missing(*) = work
    def evaluate = eval("work", binding, __FILE__, __LINE__)
    def configure = Object.new.instance_exec { work }
    def self.define = define_method(:defined) { work }
    define

    def recover
      raise "no"
    rescue RuntimeError
      Native.burn_unlocked(600_000)
    end
  end

  Late = Class.new do
    @first = "another string"
    def named_late = work
  end

  # Its line index has several blocks.
  class_eval <<~RUBY, __FILE__, 1000
    def self.long
      #{"$count = 1\n" * 400}work
    end
  RUBY
end

def sorted = (1..2).sort_by { work && 0 }
def inner = Native.call_back { work }
def outer = Native.call_back { inner }
def deep(depth) = depth.zero? ? work : deep(depth - 1)
def deep_in_c(depth) = depth.zero? ? work : Native.call_back { deep_in_c(depth - 1) }
def in_thread = work
def in_fiber = work
def in_ractor = work
def in_fork = work
def asleep = sleep
def collect = GC.start
def allocate = "x" * 10
def fibonacci(n) = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2)
def compute = fibonacci(20)

KEY = "k" * 20_000
TABLE = (1..20).to_h { [_1, 0] }

def look_up
  TABLE.size.to_s
  TABLE[KEY] # The line that hashes.
  nil
end

def branch(count)
  while count > 0
    if count < 0
      count += 1 # Jumped over.
    end
    text = "text" # The line that allocates.
    unless text
      next if count # Jumped over.
    end
    case count & 0
    when 1
      @count = count # Jumped over.
    when 0
      text = count
    end
    if text
      count -= 1
    else
      count += 1 # Jumped over.
    end
  end
end

Thread.new { asleep }
cart = Shop::Cart.new
anonymous = Class.new { def nameless = work }.new
play { Shop::Cart.build }
play { cart.match }
play { cart.größe }
play { cart.renamed }
play { cart.absent }
play { cart.evaluate }
play { cart.configure }
play { cart.defined }
play { cart.recover }
play { Shop::Late.new.named_late }
play { anonymous.nameless }
play { Shop.long }
play { sorted }
play { outer }
4.times { play { deep(1000) } }
4.times { play { deep_in_c(200) } }
2.times { play { collect } }
GC.stress = true # Each allocation collects.
2.times { play { allocate } }
play { branch(1) }
GC.stress = false
3.times { play { compute } }
play { look_up }
10.times { play { branch(10_000) } }
Thread.new do
  Thread.current.name = "a name of more than fifteen bytes"
  play { in_thread }
end.join
fibers = Array.new(2) { Fiber.new { Fiber.yield(in_fiber) while true } }
play { fibers.each(&:resume) }
Process.wait(fork { play { in_fork } })
# From 3.3 these are M:N threads, which move between native threads.
ractors = Array.new(2) do
  Ractor.new { Array.new(2) { Thread.new { play { in_ractor && Thread.pass } } }.each(&:join) && 0 }
end
ractors.each { |ractor| ractor.respond_to?(:value) ? ractor.value : ractor.take }
