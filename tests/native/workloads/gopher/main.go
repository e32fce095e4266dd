// Runs one case for some milliseconds of CPU time: gopher MILLISECONDS CASE.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var sink int
var garbage [][]*int
var cases = map[string]func(){
	"chain": chain, "growth": growth, "collector": collector, "clock": clock, "panics": panics,
}

//go:noinline
func leaf() {
	for i := 0; i < 20000; i++ {
		sink += i
	}
}

func inlined() {
	leaf()
}

//go:noinline
func chain() {
	inlined()
}

//go:noinline
func recurse(depth int) int {
	var locals [64]int
	locals[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return recurse(depth-1) + locals[sink&63]
}

//go:noinline
func grow(done chan int) {
	done <- recurse(50)
}

// A new goroutine's stack is copied as it grows, on the system stack.
//
//go:noinline
func growth() {
	done := make(chan int)
	go grow(done)
	<-done
}

// Large blocks are allocated and marked on the system stack.
//
//go:noinline
func collector() {
	garbage = append(garbage[:len(garbage)%64], make([]*int, 20000))
}

//go:noinline
func clock() {
	for i := 0; i < 100; i++ {
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func rescue() {
	leaf()
	recover()
}

//go:noinline
func faults(nowhere *int) {
	*nowhere = 0
}

//go:noinline
func panics() {
	defer rescue()
	faults(nil)
}

func userMilliseconds() int {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return int(usage.Utime.Nano() / 1e6)
}

func main() {
	runtime.GOMAXPROCS(1)
	// A profiler needs a moment to read our tables, and only then can it follow a change of stack.
	for userMilliseconds() < 50 {
		for i := 0; i < 1000000; i++ {
			sink += i
		}
	}
	limit, _ := strconv.Atoi(os.Args[1])
	for run := cases[os.Args[2]]; userMilliseconds() < limit; {
		for i := 0; i < 100; i++ {
			run()
		}
	}
}
