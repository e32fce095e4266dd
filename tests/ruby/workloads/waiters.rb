# Threads that wait in different ways, until the input ends.
QUEUE = Thread::Queue.new
LOCK = Thread::Mutex.new.lock

def in_sleep = sleep
def in_queue = QUEUE.pop
def in_lock = LOCK.lock
def in_fiber = sleep
def in_read = $stdin.read

threads = [Thread.new { in_sleep }, Thread.new { in_queue }, Thread.new { in_lock },
           Thread.new { Fiber.new { in_fiber }.resume }]
Thread.current.name = "the main thread"
threads.zip(%w[sleep queue lock fiber]) { |thread, way| thread.name = "one that waits in a #{way}" }
Thread.pass until threads.all?(&:stop?)
$stdout.syswrite("waiting\n")
in_read
