// Package pace keeps Go's scheduler from slowing a loop of cgo calls.
//
// A goroutine that has not passed through the scheduler for 10 ms is preempted. If
// it is in C just then, the runtime's monitor thread takes that for blocking, and
// wakes every 20 µs for the next 50 times. On a rank that is bound to one core, each
// wake-up stops the rank and so its peers: 10 to 20% of the time with Go 1.26.
// Passing through the scheduler a little earlier costs a hundredth of that.
package pace
