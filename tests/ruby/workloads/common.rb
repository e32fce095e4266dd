require_relative "native.so"

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

# Repeats the block for this much of the thread's CPU time. It seldom reads that clock, as a thread
# that does so all the time is harder to hold.
def repeat_for(seconds)
  deadline = cpu_time + seconds
  while (left = deadline - cpu_time) > 0
    next_look = now + left
    begin yield end while now < next_look
  end
end
