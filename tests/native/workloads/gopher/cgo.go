package main

// void c_work(void);
// void c_calls_back(int depth);
import "C"

func init() {
	cases["cgo"] = cgo
	cases["callback"] = callback
}

//go:noinline
func cgo() {
	C.c_work()
}

//export calledBack
func calledBack(depth C.int) {
	if depth > 1 {
		C.c_calls_back(depth - 1)
	} else {
		leaf()
	}
}

//go:noinline
func callback() {
	C.c_calls_back(2)
}
