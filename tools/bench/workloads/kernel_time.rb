# kernel_time.rb [phases|server] [SECONDS]: see kernel_time.c.
Warning[:experimental] = false # IO::Buffer, which is Ruby's only way to map memory.
PAGE, CHUNK_PAGES, PHASE_ROUNDS, NAP_SECONDS = 4096, 256, 6, 0.0002
SHARES = {compute: 0.1, long_calls: 0.4, short_calls: 0.3, page_faults: 0.2}
RANDOM = File.open("/dev/urandom", "rb")
BUFFER = String.new(capacity: CHUNK_PAGES * PAGE)

def compute(units)
  x = i = 0
  while i < units * 50
    x = (x * 31 + i) & 0xffff
    i += 1
  end
end

def long_calls(pages)
  pages.step(1, -CHUNK_PAGES) { |left| RANDOM.sysread([left, CHUNK_PAGES].min * PAGE, BUFFER) }
end

def short_calls(count)
  count.times { File.size("/usr/bin/env") }
end

def page_faults(pages)
  pages.step(1, -CHUNK_PAGES) do |left|
    memory = IO::Buffer.new(CHUNK_PAGES * PAGE, IO::Buffer::MAPPED)
    [left, CHUNK_PAGES].min.times { |page| memory.set_value(:U8, page * PAGE, 1) }
    memory.free
  end
end

def thread_seconds
  Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
end

server, duration = ARGV[0] == "server", Float(ARGV[1] || 3)
spent, done = Hash.new(0.0), Hash.new(0)
while (left = duration - spent.values.sum) > 0
  phases = [duration / PHASE_ROUNDS, left].min
  SHARES.each do |part, share|
    seconds = share * (server ? rand(0.002..0.005) : phases)
    units = 1 + (done[part].zero? ? 0 : (seconds * done[part] / spent[part]).to_i)
    start = thread_seconds
    send(part, units)
    spent[part] += thread_seconds - start
    done[part] += units
    sleep(NAP_SECONDS) if server
  end
end
spent.each { |part, seconds| printf("truth %s %.6f\n", part, seconds) }
printf("truth total %.6f\n", Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID))
