// Distrun starts a program as the ranks of one job, with no MPI.
//
//	distrun -n 4 ./app
//	distrun --nnodes 2 --node-rank 0 --master-addr node1 --nproc-per-node gpu ./app
//	distrun doctor
//	distrun serve node1
//	distrun status
//
// It takes torchrun's flags and sets torchrun's variables. Its exit code is that of
// the first rank to fail.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/nodelauncher"
	"github.com/lockstep/lockstep/internal/proc"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "doctor" {
		os.Exit(doctor(os.Args[2:]))
	}
	if len(os.Args) > 1 && os.Args[1] == "status" {
		os.Exit(showStatus(os.Args[2:]))
	}
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		os.Exit(serve(os.Args[2:]))
	}
	cfg, command, err := parseArgs(os.Args[1:], os.Environ())
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
		return
	case errors.Is(err, errVersion):
		fmt.Println(version())
		return
	case err != nil:
		fmt.Fprintf(os.Stderr, "distrun: %v\nRun distrun -h for help.\n", err)
		os.Exit(2)
	}
	if err := nodelauncher.Run(context.Background(), cfg, command[0], command[1:]...); err != nil {
		fmt.Fprintf(os.Stderr, "distrun: %s%s\n", describe(err), hint(err, command[0]))
		os.Exit(exitCode(err))
	}
}

// version describes this build. The module's version is known if it came from go install or a checkout.
func version() string {
	module := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("distrun %s %s %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func describe(err error) string {
	text := err.Error()
	if f, ok := errors.AsType[*launcher.RankError](err); ok && f.Log == "" && f.Host == proc.Hostname() {
		text, _, _ = strings.Cut(text, "\n") // the rank has printed all of its message above
	}
	return text
}

func hint(err error, program string) string {
	if _, missing := errors.AsType[*exec.Error](err); !missing {
		return ""
	}
	switch info, err := os.Stat(program); {
	case err != nil || info.IsDir():
		return ""
	case strings.HasSuffix(program, ".py"):
		return "; name its interpreter, as in python3 " + program
	case info.Mode()&0o111 == 0:
		return "; make it executable with chmod +x"
	case !strings.Contains(program, "/"):
		return "; for the one in this folder write ./" + program
	}
	return ""
}

// exitCode follows the shell's conventions.
func exitCode(err error) int {
	if failure, ok := errors.AsType[*launcher.RankError](err); ok {
		return failure.ExitCode
	}
	_, program := errors.AsType[*exec.Error](err)
	_, setting := errors.AsType[*launcher.SettingError](err)
	switch {
	case setting:
		return 2
	case errors.Is(err, launcher.ErrKilled):
		return 128 + int(syscall.SIGINT)
	case program && (errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist)):
		return 127
	case program, launcher.NotRunnable(err):
		return 126
	}
	return 1
}
