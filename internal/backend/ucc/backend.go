//go:build cgo && linux

package ucc

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/oob"
	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/native/signals"
	"github.com/lockstep/lockstep/internal/net/netif"
)

// process holds UCC's context. It is never destroyed: that would wait, with no
// limit, for each peer to answer.
var process struct {
	sync.Mutex // held in every call to UCC
	started    bool
	teams      map[int]*team // by id: those that are open, and those closed with work unfinished
}

type library struct {
	boot backend.Bootstrap
	stop func()
}

// Open returns the backend. It involves no other rank. outward is this host's address that has
// reached the others, or zero.
func Open(boot backend.Bootstrap, outward netip.Addr) (backend.Backend, error) {
	if _, err := Probe(); err != nil {
		return nil, err
	}
	if err := signals.Keep(func() error { return startContext(outward) }); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	go keepMoving(ctx)
	return &library{boot: boot, stop: stop}, nil
}

func startContext(outward netip.Addr) error {
	process.Lock()
	defer process.Unlock()
	if process.started {
		return nil
	}
	// Go returns pages to the kernel without libc, so UCX would not see that a cached
	// registration is stale. With this prefix the setting is for UCC's use of UCX alone.
	const cache = "UCC_UCX_RCACHE_ENABLE"
	if os.Getenv(cache) == "" {
		if err := os.Setenv(cache, "n"); err != nil {
			return err
		}
	}
	// UCX 1.22 connects in a group's first transfer, and by default blocks there for as long as
	// TCP tries. These settings take no prefix, so they are there only while the context is made.
	defaults := map[string]string{"UCX_TCP_CONN_NB": "y"}
	// Among cards for TCP, UCX may pick one that leads nowhere. Naming one would rule out RDMA.
	rdma, _ := os.ReadDir("/sys/class/infiniband") // most hosts have no such folder
	if nic := netif.Choice(outward); nic != "" && len(rdma) == 0 {
		defaults["UCX_NET_DEVICES"] = nic
		if _, err := os.Stat("/sys/class/net/" + nic + "/bridge"); err == nil { // which UCX would pass over
			defaults["UCX_TCP_BRIDGE_ENABLE"] = "y"
		}
	}
	for name, value := range defaults {
		if _, set := os.LookupEnv(name); set {
			continue
		}
		if err := os.Setenv(name, value); err != nil {
			return err
		}
		defer os.Unsetenv(name) //nolint:errcheck // the name is valid
	}
	if status := C.lockstep_ucc_open(C.uintptr_t(ambiguousHostHash()), C.uint64_t(rand.Uint64())); status != C.ABI_OK {
		return fmt.Errorf("UCC did not start: %w; check UCX_TLS, UCX_NET_DEVICES and the UCC_ variables", statusError(status))
	}
	process.started, process.teams = true, map[int]*team{}
	return nil
}

// ambiguousHostHash returns, in a container, the address of UCC's hash of the host's name.
// UCC 1.2 to 1.9 tell processes apart by that and their pid, which in containers of one
// host are both the same. Our context uses the hash for nothing else, so it can be random.
func ambiguousHostHash() uintptr {
	const outermost = "pid:[4026531836]" // fixed in the kernel
	if namespace, _ := os.Readlink("/proc/self/ns/pid"); namespace == outermost {
		return 0
	}
	return dl.Library{}.Symbol("ucc_local_proc") // it starts with the hash
}

// finished holds a value if an operation has finished since keepMoving last looked.
var finished = make(chan struct{}, 1)

// keepMoving serves peers while this rank polls nothing. UCX calls a send done when
// the last bytes are still in its own buffer, and only progress moves them on. Waking
// costs CPU, so the pauses grow with the time since an operation finished.
func keepMoving(ctx context.Context) {
	const shortest, longest = 20 * time.Millisecond, time.Second
	for pause := longest; ; {
		news := finished
		if pause == shortest {
			news = nil // or a busy rank would wake this goroutine for each operation
		}
		select {
		case <-ctx.Done():
			return
		case <-news:
			pause = shortest
		case <-time.After(pause):
			progress()
			pause = min(2*pause, longest)
		}
	}
}

func progress() {
	process.Lock()
	defer process.Unlock()
	C.lockstep_ucc_progress()
}

func (*library) Name() string { return Name }

func (l *library) Connect(ctx context.Context, ranks []int, id uint32) (backend.Comm, error) {
	t := &team{pending: map[*operation]bool{}}
	if err := oob.With(ctx, l.boot, ranks, id, t.form); err != nil {
		return nil, fmt.Errorf("ucc: %w", err)
	}
	return t, nil
}

func (l *library) Close() error {
	l.stop()
	progress()
	return nil
}

// statusError describes a status. The caller holds process.
func statusError(status C.int) error {
	text := C.GoString(C.lockstep_ucc_status_text(status))
	if complaint := C.GoString(C.lockstep_ucc_take_complaint()); complaint != "" {
		return fmt.Errorf("%s (%s)", text, complaint)
	}
	return errors.New(text)
}
