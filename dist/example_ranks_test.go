package dist_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/launch"
)

// exampleRankArgument tells the test binary that it is a rank of an example.
const exampleRankArgument = "example-rank"

// standardOutput is the process's own. During an example, os.Stdout is a pipe of go test.
var standardOutput = os.Stdout

// mainOnRanks stands for dist.Main(run) in a program that is started with
// "distrun -n ranks --tag-output". It prints the ranks' lines in rank order.
//
// launch.Spawn would not do: its ranks would run all tests that precede the example.
func mainOnRanks(ranks int, run func(ctx context.Context, world *dist.Group) error) {
	if slices.Contains(os.Args, exampleRankArgument) {
		os.Stdout = standardOutput
		dist.Main(run)
		syscall.Exit(0) // os.Exit would pause for a second under the race detector
	}
	caller, _, _, _ := runtime.Caller(1)
	example := strings.TrimPrefix(filepath.Ext(runtime.FuncForPC(caller).Name()), ".")
	program, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var stdout, stderr strings.Builder
	cfg := launch.Config{ProcsPerNode: ranks, TagOutput: true, Stdout: &stdout, Stderr: &stderr}
	err = launch.Run(ctx, cfg, program, "-test.run=^"+example+"$", exampleRankArgument)
	for rank := range ranks {
		for line := range strings.Lines(stdout.String() + stderr.String()) {
			if strings.HasPrefix(line, fmt.Sprintf("[%d] ", rank)) {
				fmt.Print(line)
			}
		}
	}
	if err != nil {
		fmt.Println(err)
	}
}
