package mpi

import "fmt"

// PrintAllProcs makes Printf and Println print on the other processes too, as
// AllPrintf and AllPrintln do.
var PrintAllProcs = false

// Printf is fmt.Printf on rank 0.
func Printf(format string, a ...any) { printOnRoot(fmt.Sprintf(format, a...)) }

// Println is fmt.Println on rank 0.
func Println(a ...any) { printOnRoot(fmt.Sprintln(a...)) }

// AllPrintf is fmt.Printf on every process, after "P<rank>: ".
func AllPrintf(format string, a ...any) { printWithRank(fmt.Sprintf(format, a...)) }

// AllPrintln is fmt.Println on every process, after "P<rank>: ".
func AllPrintln(a ...any) { printWithRank(fmt.Sprintln(a...)) }

func printOnRoot(text string) {
	if WorldRank() == Root {
		fmt.Print(text)
	} else if PrintAllProcs {
		printWithRank(text)
	}
}

func printWithRank(text string) { fmt.Printf("P%d: %s", WorldRank(), text) }
