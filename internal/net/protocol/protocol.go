// Package protocol numbers what the ranks of a job say to each other, so that Init can
// refuse builds that would not understand each other.
package protocol

import (
	"fmt"
	"strconv"
)

// First is the protocol of the builds that do not state theirs.
const First = 1

// current rises with every release that changes a record, a message, the layout of shared
// memory or the choice of an algorithm. It is text so that a test can set it with -ldflags -X.
var current = "2"

// Current returns this build's protocol.
func Current() int {
	n, _ := strconv.Atoi(current) // 0 differs from every real one
	return n
}

// Conflict says that two processes have different protocols.
func Conflict(one string, its int, other string, others int) string {
	return fmt.Sprintf("the builds differ: %s has protocol %d of Lockstep, and %s has protocol %d; give every host the same build of the program",
		one, its, other, others)
}
