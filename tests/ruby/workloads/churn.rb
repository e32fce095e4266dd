# Makes and drops code, so that new code takes the addresses of old. Whatever has an "a" in its name
# ends in leaf_a, and whatever has a "b" in leaf_b.
require_relative "common"

def run_new_code(letter, grow_old)
  holder = Class.new
  Object.const_set("Holder_#{letter}", holder)
  holder.class_eval <<~RUBY, "method_#{letter}.rb"
    def run_#{letter} = Native.call_back { Native.leaf_#{letter}(1_500_000) }
  RUBY
  block = eval("proc { Native.leaf_#{letter}(1_500_000) }", TOPLEVEL_BINDING, "eval_#{letter}.rb")
  3.times { GC.start(full_mark: false) } if grow_old
  holder.new.send("run_#{letter}")
  block.call
  Object.send(:remove_const, "Holder_#{letter}")
end

COLLECTIONS = [-> { GC.compact }, -> { GC.start }, -> { GC.start(immediate_sweep: false) },
               -> { GC.start(full_mark: false) }].freeze
random = Random.new(1)
repeat_for(Float(ARGV[0])) do
  run_new_code(%w[a b].sample(random: random), random.rand(2).zero?)
  COLLECTIONS.sample(random: random).call
end
