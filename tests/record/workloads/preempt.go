// Each collection must stop a loop that has no calls, which Go can do only with SIGURG.
package main

import (
	"fmt"
	"runtime"
)

var sink int

func spin() {
	for {
		sink++
	}
}

func main() {
	runtime.GOMAXPROCS(2)
	go spin()
	for i := 0; i < 30; i++ {
		for j := 0; j < 10000000; j++ {
			sink--
		}
		runtime.GC()
	}
	fmt.Println("collected")
}
