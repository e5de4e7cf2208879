package disttest

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A process of a test binary has one of three roles:
//
//   - parent: it was started by plain "go test", and starts ranks for each Run;
//   - child: it is such a rank, and takes part in that one Run;
//   - launched: it is a rank of the user's launcher, and takes part in every Run.
type role interface {
	run(t *testing.T, r request)
	// finish returns the exit code, given that of m.Run.
	finish(code int) (int, error)
}

// current is set by Main, before any test runs.
var current role

// startDir is where the test binary began, which a test may since have left.
var startDir, _ = os.Getwd()

// Main runs the tests and exits. A package that calls [Run] needs this line:
//
//	func TestMain(m *testing.M) { disttest.Main(m) }
//
// What TestMain does before it calls Main is done in every rank.
func Main(m *testing.M) {
	if !flag.Parsed() {
		flag.Parse()
	}
	var err error
	code := 1
	if current, err = takeRole(); err == nil {
		code, err = current.finish(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "disttest:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

func takeRole() (role, error) {
	place, err := launched.Find()
	switch {
	case err != nil:
		return nil, err
	case env.Disttest.Get() != "":
		return newChild(place)
	case place.Launcher == cluster.None, place.Launcher == cluster.Slurm && place.Size == 1:
		return newParent()
	}
	return newLaunched(place)
}

// testFlag returns the value of one of package testing's flags.
func testFlag(name string) string {
	if f := flag.Lookup("test." + name); f != nil {
		return f.Value.String()
	}
	return ""
}

func setTestFlags(values map[string]string) error {
	for name, value := range values {
		if flag.Lookup("test."+name) == nil {
			continue
		}
		if err := flag.Set("test."+name, value); err != nil {
			return fmt.Errorf("-test.%s=%s: %w", name, value, err)
		}
	}
	return nil
}
