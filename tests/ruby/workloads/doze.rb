# Sleeps three quarters of the time, and prints the share that it measured: doze.rb ROUNDS
require_relative "common"

def work = repeat_for(0.025) { Native.burn(100_000) }
def rest(seconds) = sleep(seconds)

def doze(rounds)
  start = now
  asleep = rounds.times.sum do
    woken = now
    work
    tired = now
    rest(3 * (tired - woken))
    now - tired
  end
  asleep / (now - start)
end

puts doze(Integer(ARGV[0]))
