//go:build cgo && linux

package ucc

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#include "bridge.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/native/signals"
	"github.com/lockstep/lockstep/internal/settings/env"
)

const (
	soname        = "libucc.so.1"
	ucxSoname     = "libucs.so.0"
	oldestVersion = "1.2" // for broadcasts between two members
)

var loaded struct {
	sync.Mutex
	detail string // empty until the library is loaded, which is for good
}

// Probe loads the library and describes it, or says how to get it.
func Probe() (detail string, err error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.detail == "" {
		err = signals.Keep(func() (err error) {
			loaded.detail, err = load()
			return err
		})
	}
	return loaded.detail, err
}

func load() (detail string, err error) {
	if err := dl.Check(); err != nil {
		return "", err
	}
	path := env.UCCLibrary.Get()
	if err := errors.Join(checkUCX(path), checkLogLevel()); err != nil {
		return "", err
	}
	library, err := dl.Open(cmp.Or(path, soname))
	if err == nil {
		detail, err = bind(library)
	}
	if err == nil {
		err = loadRestOfUCX(library)
	}
	switch {
	case err == nil:
		return detail, nil
	case path != "":
		return "", fmt.Errorf("%s=%s: %w; set it to the path of %s", env.UCCLibrary, path, err, soname)
	}
	return "", fmt.Errorf("found no UCC library (%w); install it (conda install -c conda-forge ucc) and set %s to the path of %s",
		err, env.UCCLibrary, soname)
}

func bind(library dl.Library) (detail string, err error) {
	for i := C.int(0); C.lockstep_ucc_function(i) != nil; i++ {
		name := C.GoString(C.lockstep_ucc_function(i))
		address := library.Symbol(name)
		if address == 0 {
			return "", fmt.Errorf("not a UCC library: it has no %s", name)
		}
		C.lockstep_ucc_bind(i, C.uintptr_t(address))
	}
	version := C.GoString(C.lockstep_ucc_version())
	if older, err := isOlder(version, oldestVersion); err == nil && older {
		return "", fmt.Errorf("it is UCC %s, and %s or later is needed", version, oldestVersion)
	}
	// Older versions of UCC use the log of UCX.
	push := cmp.Or(library.Symbol("ucc_log_push_handler"), library.Symbol("ucs_log_push_handler"))
	if push == 0 {
		return "", errors.New("its log cannot be read, so a failed transfer would go unnoticed")
	}
	C.lockstep_ucc_hear_log(C.uintptr_t(push))
	return fmt.Sprintf("UCC %s (%s)", version, library.FileOf("ucc_init_version")), nil
}

// loadRestOfUCX loads the parts of UCX that UCC would load only when it starts. An MPI that
// is loaded before that then shares them, and does not bring those of another version.
func loadRestOfUCX(library dl.Library) error {
	path := filepath.Join(filepath.Dir(library.FileOf("ucs_status_string")), "libucp.so.0")
	if _, err := dl.Open(path); err != nil {
		return fmt.Errorf("its UCX is incomplete: %w", err)
	}
	return nil
}

// checkLogLevel refuses to have the only sign of a failed transfer turned off.
func checkLogLevel() error {
	for _, name := range []string{"UCC_LOG_LEVEL", "UCC_TL_UCP_LOG_LEVEL"} {
		if value := os.Getenv(name); strings.EqualFold(value, "fatal") {
			return fmt.Errorf("%s=%s would hide failed transfers, which UCC reports only in its log; set it to error", name, value)
		}
	}
	return nil
}

// checkUCX refuses a UCC that comes with a UCX of its own, once MPI has loaded another.
// UCC would be given that one, and fail to load or crash.
func checkUCX(path string) error {
	if !strings.Contains(path, "/") {
		return nil
	}
	folder := filepath.Dir(path)
	own, _ := filepath.EvalSymlinks(filepath.Join(folder, ucxSoname)) // empty if there is none
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		_, file, _ := strings.Cut(strings.TrimSpace(line), " /")
		file = "/" + file
		if own != "" && strings.HasPrefix(filepath.Base(file), ucxSoname) && !sameFile(file, own) {
			var preload []string
			for _, part := range []string{"m", "p", "s", "t"} {
				preload = append(preload, filepath.Join(folder, "libuc"+part+".so.0"))
			}
			return fmt.Errorf("%s needs the UCX beside it, but this process has already loaded %s, probably for MPI; "+
				"have both use one UCX with LD_PRELOAD=%s", path, file, strings.Join(preload, ":"))
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
