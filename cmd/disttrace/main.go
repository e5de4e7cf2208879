// Disttrace rebuilds the timeline and the summary in a directory that LOCKSTEP_TRACE
// named, and prints the summary.
//
//	disttrace DIRECTORY
//
// A job does that itself when it ends or fails. The command is for one that is still
// running or was killed whole, and for parts that were copied from several hosts.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/lockstep/lockstep/internal/control/trace"
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: disttrace DIRECTORY\nIt rebuilds the timeline and the summary in a directory that LOCKSTEP_TRACE named.")
	}
	flag.Parse()
	if flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	summary, timeline, err := trace.Merge(flag.Arg(0))
	if err != nil {
		fmt.Fprintln(os.Stderr, "disttrace:", err)
		os.Exit(1)
	}
	fmt.Printf("%s\nOpen %s in Perfetto.\n", summary, timeline)
}
