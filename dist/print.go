package dist

import "fmt"

// PrintOnce prints a line on rank 0, as fmt.Println does: in one write, so that
// the output of other ranks cannot cut into it.
func PrintOnce(a ...any) {
	if Rank() == 0 {
		fmt.Println(a...)
	}
}

// PrintAll prints a line on local rank 0 of each node, as "<node rank>: message".
// A job of one rank prints no prefix.
func PrintAll(a ...any) {
	switch {
	case WorldSize() == 1:
		fmt.Println(a...)
	case LocalRank() == 0:
		fmt.Printf("%d: %s", NodeRank(), fmt.Sprintln(a...))
	}
}
