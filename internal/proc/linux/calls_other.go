//go:build !linux

//nolint:revive // calls_linux.go documents these
package linux

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func Check() error {
	return fmt.Errorf("%w on %s: Lockstep needs Linux for this; build with GOOS=linux, and run in a container or on a Linux host",
		errors.ErrUnsupported, runtime.GOOS)
}

type CPUSet [16]uint64

func (s *CPUSet) Set(cpu int)        { s[cpu/64] |= 1 << (cpu % 64) }
func (s *CPUSet) IsSet(cpu int) bool { return cpu/64 < len(s) && s[cpu/64]&(1<<(cpu%64)) != 0 }

func (s *CPUSet) Fill() {
	for i := range s {
		s[i] = ^uint64(0)
	}
}

func (s *CPUSet) Count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

const DontDump, DontFork, HugePage, PopulateWrite, Remove = 0, 0, 0, 0, 0

// These fail.

func Affinity(int, *CPUSet) error                      { return Check() }
func SetAffinity(int, *CPUSet) error                   { return Check() }
func TotalMemory() (int, error)                        { return 0, Check() }
func ReadProcess([]byte, int, uintptr) bool            { return false }
func Memfd(string) (int, error)                        { return -1, Check() }
func SealSize(int) error                               { return Check() }
func Madvise([]byte, int) error                        { return Check() }
func SetLock(uintptr, *unix.Flock_t) error             { return Check() }
func GetLock(uintptr, *unix.Flock_t) error             { return Check() }
func Pipe() ([2]int, error)                            { return [2]int{-1, -1}, Check() }
func SignalWhenReady(int, int, unix.Signal) error      { return Check() }
func UnlockTerminal(int) (uint32, error)               { return 0, Check() }
func SetUserTimeout(int, time.Duration) error          { return Check() }
func Eventfd() (int, error)                            { return -1, Check() }
func Ppoll([]unix.PollFd, *unix.Timespec) (int, error) { return 0, Check() }
func Epoll([]unix.PollFd) (*os.File, error)            { return nil, Check() }

// These do without.

func Yield()                                                       { runtime.Gosched() }
func Nanosleep(d time.Duration)                                    { time.Sleep(d) }
func FutexWait(_ *atomic.Uint32, _ uint32, timeout time.Duration)  { time.Sleep(timeout) }
func FutexWake(*atomic.Uint32)                                     {}
func DieWithParent(attr *syscall.SysProcAttr) *syscall.SysProcAttr { return attr }
func Unread(int) int                                               { return 0 }
func Unsent(int) int                                               { return 0 }
func Unacknowledged(int) int                                       { return 0 }
func IsTerminal(int) bool                                          { return false }
