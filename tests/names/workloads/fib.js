function fib(n) {
  return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

function driver() {
  while (process.cpuUsage().user < 1e6) fib(27);
}

driver();
console.log(`/tmp/perf-${process.pid}.map`);
