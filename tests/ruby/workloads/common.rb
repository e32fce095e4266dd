require_relative "native.so"

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

# Repeats the block for this much of the thread's CPU time.
def repeat_for(seconds)
  deadline = cpu_time + seconds
  yield while cpu_time < deadline
end
