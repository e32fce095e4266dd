# A request of three waits, which prints the seconds in each. Usage: SECONDS
def step_0 = 20.times { sleep 0.00005 }
def step_1 = sleep(0.001)
def step_2 = sleep(0.004)
def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

spent = { step_0: 0.0, step_1: 0.0, step_2: 0.0 }
finish = now + ARGV[0].to_f
while now < finish
  spent.each_key do |step|
    start = now
    send(step)
    spent[step] += now - start
  end
end
spent.each { |step, seconds| puts "#{step} #{seconds}" }
