package mpi

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/native/mpigate"
	"github.com/lockstep/lockstep/internal/native/pace"
	"github.com/lockstep/lockstep/internal/native/progress"
	"github.com/lockstep/lockstep/internal/native/signals"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A ThreadLevel says which goroutines may call MPI. A call that breaks the rule
// returns an error.
type ThreadLevel int

// The thread levels. On some libraries the lower ones make small calls cheaper.
const (
	ThreadFunneled   ThreadLevel = iota + 1 // only the goroutine that called Init, which stays locked to its thread
	ThreadSerialized                        // any goroutine, one at a time
	ThreadMultiple                          // any goroutines at once; the default
)

func (l ThreadLevel) String() string {
	if l < ThreadFunneled || l > ThreadMultiple {
		return "ThreadLevel(" + strconv.Itoa(int(l)) + ")"
	}
	return [...]string{"ThreadFunneled", "ThreadSerialized", "ThreadMultiple"}[l-1]
}

func (l ThreadLevel) constant() *constant {
	return [...]*constant{threadFunneled, threadSerialized, threadMultiple}[l-1]
}

// An Option changes what [Init] does.
type Option func(*options)

type options struct {
	level     ThreadLevel
	levelSet  bool
	unguarded bool
}

// WithThreadLevel asks for a thread level other than [ThreadMultiple].
func WithThreadLevel(level ThreadLevel) Option {
	return func(o *options) { o.level, o.levelSet = level, true }
}

// WithUnguardedIrecv makes a long [Irecv] faster on Open MPI, for a program whose messages always
// fit. One that does not fit then overwrites the memory beyond the buffer. Setting
// LOCKSTEP_MPI_IRECV_GUARD=0 does the same.
func WithUnguardedIrecv() Option {
	return func(o *options) { o.unguarded = true }
}

// lifecycle orders loading, Init and Finalize.
var lifecycle sync.Mutex

// session is what Init learned. It does not change while the gate is open.
var session struct {
	job          cluster.Placement
	level        ThreadLevel
	world, self  *Comm
	maxTag       int
	unguarded    bool                     // see WithUnguardedIrecv
	checkTimeout time.Duration            // how long a call may wait, while checking
	cachesOff    bool                     // no registration cache can be on
	attached     bool                     // the host program started MPI, and will end it
	hostHandlers [2]handle                // its error handlers for world and self
	onMainThread func(func() error) error // runs a function on the thread that started MPI
	release      func()                   // lets that thread go
}

var (
	mpiInitThread        = declare("MPI_Init_thread")
	mpiInitialized       = declare("MPI_Initialized")
	mpiFinalize          = declare("MPI_Finalize")
	mpiFinalized         = declare("MPI_Finalized")
	mpiQueryThread       = declare("MPI_Query_thread")
	mpiIsThreadMain      = declare("MPI_Is_thread_main")
	mpiCommGetAttr       = declare("MPI_Comm_get_attr")
	mpiCommGetErrhandler = declare("MPI_Comm_get_errhandler")
	mpiErrhandlerFree    = declare("MPI_Errhandler_free")
)

// Init loads the MPI library that belongs to the launcher, or the one that
// LOCKSTEP_MPI_LIBRARY names, and starts it. With no launcher the world has one
// rank. A process can call Init once.
//
// If the host program has already started MPI, Init attaches to it at the thread
// level that it has, and [Finalize] leaves it running.
//
// Init sets the variables that turn the library's registration cache off, unless the
// environment has them: such a cache is not safe with Go's heap. See [AllocMem].
//
// In a rank that is bound to one CPU, Init raises GOMAXPROCS from 1 to 2, unless the
// environment sets it. With 1 the Go runtime keeps interrupting longer calls.
//
// It is MPI_Init_thread.
func Init(opts ...Option) error {
	o := options{level: ThreadMultiple}
	for _, opt := range opts {
		opt(&o)
	}
	lifecycle.Lock()
	defer lifecycle.Unlock()
	switch {
	case Finalized():
		return named("Init", ErrFinalized)
	case Initialized():
		return errors.New("mpi: Init: MPI is already running; call Init once, or ask Initialized first")
	case o.level < ThreadFunneled || o.level > ThreadMultiple:
		return fmt.Errorf("mpi: Init: %v is none of ThreadFunneled, ThreadSerialized and ThreadMultiple", o.level)
	}
	if err := start(o); err != nil {
		return named("Init", err)
	}
	if claim := launched.Claim(session.job.Launcher); claim != "" {
		_ = os.Setenv(string(env.Held), claim) // for good: a launcher lets a rank join only once
	}
	pace.SpareProc()
	mpigate.State.Add(mpigate.Opened)
	progress.Register(progressSource{})
	return nil
}

func start(o options) (err error) {
	if session.job, err = detectLauncher(); err != nil {
		return err
	}
	if session.job.Rank == 0 {
		env.Warn() // before loading, which a misspelt name may be about to fail
	}
	if err := load(session.job); err != nil {
		return err
	}
	var started, ended int32
	if err := errors.Join(mpiInitialized.ungated(ref(&started)), mpiFinalized.ungated(ref(&ended))); err != nil {
		return err
	}
	if ended != 0 {
		return ErrFinalized
	}
	if checking = env.MPICheck.On(); checking {
		if session.checkTimeout, err = checkTimeout(); err != nil {
			return err
		}
	}
	session.attached = started != 0
	session.unguarded = o.unguarded || env.MPIIrecvGuard.Off()
	if session.attached {
		if session.job.Rank == 0 {
			warnOfCaches()
		}
		session.cachesOff = cachesAreOff()
		if err := attach(o); err != nil || !checking {
			return err
		}
		return startChecking()
	}
	if err := cmp.Or(launched.CheckAlone(session.job), checkLauncher(session.job)); err != nil {
		return err
	}
	asked := o.level
	if checking {
		asked = ThreadMultiple // for the watchdog; the program is still held to its own level
	}
	prepareVendor(session.job, asked)
	disableCaches()
	session.cachesOff = cachesAreOff()

	claimMainThread(o.level)
	err = session.onMainThread(func() error {
		var granted int32
		err := signals.Keep(func() error {
			return mpiInitThread.ungated(word(0), word(0), asked.constant().arg(), ref(&granted))
		})
		if err != nil {
			return err
		}
		if int(granted) < o.level.constant().value {
			return errLevelRefused(o.level)
		}
		if err := adoptWorld(o.level); err != nil {
			return err
		}
		if err := checkWorld(session.job, session.world.size); err != nil || !checking {
			return err
		}
		return startChecking()
	})
	if err != nil {
		mpigate.State.Add(mpigate.Closed) // MPI_Init cannot be tried twice
		session.release()
	}
	return err
}

// claimMainThread picks the thread that starts MPI, and so has to end it.
func claimMainThread(level ThreadLevel) {
	if level == ThreadFunneled {
		runtime.LockOSThread()
		session.onMainThread = func(f func() error) error { return f() }
		session.release = runtime.UnlockOSThread
		return
	}
	work, results := make(chan func() error), make(chan error)
	go func() {
		runtime.LockOSThread()
		// A thread that ended would run destructors in a library that is gone.
		defer runtime.UnlockOSThread()
		for f := range work {
			results <- f()
		}
	}()
	session.onMainThread = func(f func() error) error { work <- f; return <-results }
	session.release = func() { close(work) }
}

func attach(o options) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var granted, isMain int32
	if err := errors.Join(mpiQueryThread.ungated(ref(&granted)), mpiIsThreadMain.ungated(ref(&isMain))); err != nil {
		return err
	}
	level := o.level
	for level > ThreadFunneled && int(granted) < level.constant().value {
		level--
	}
	if o.levelSet && level != o.level {
		return fmt.Errorf("the host program started MPI below %v; raise the level in its MPI_Init_thread", o.level)
	}
	if level == ThreadFunneled && isMain == 0 {
		return errors.New("the host program started MPI for one thread only; call Init on that thread, or raise its thread level")
	}
	for i, c := range []*constant{commWorld, commSelf} {
		if err := mpiCommGetErrhandler.ungated(c.arg(), ref(&session.hostHandlers[i])); err != nil {
			return err
		}
	}
	if level == ThreadFunneled {
		runtime.LockOSThread() // until detach
	}
	return adoptWorld(level)
}

func adoptWorld(level ThreadLevel) (err error) {
	session.level = level
	if level == ThreadFunneled {
		funnel()
	}
	if err := bind(); err != nil {
		return err
	}
	if session.world, err = adopt(commWorld.handle(), (*function).ungated); err != nil {
		return err
	}
	if session.self, err = adopt(commSelf.handle(), (*function).ungated); err != nil {
		return err
	}
	session.world.borrowed, session.self.borrowed = true, true

	var bound *int32 // in the library's memory
	var found int32
	if err := mpiCommGetAttr.ungated(commWorld.arg(), keyTagBound.arg(), ref(&bound), ref(&found)); err != nil {
		return err
	}
	session.maxTag = 32767 // the least that the standard allows
	if found != 0 {
		session.maxTag = int(*bound)
	}
	return nil
}

// Initialized reports whether [Init] has succeeded. It stays true after [Finalize].
func Initialized() bool { return mpigate.State.Load()&mpigate.Opened != 0 }

// Finalized reports whether MPI has ended for this process, through [Finalize] or
// an [Init] that failed after it had started the library.
func Finalized() bool { return mpigate.State.Load()&mpigate.Closed != 0 }

// Finalize ends MPI. Every rank must call it, once its other MPI calls have
// returned. The process may go on working afterwards.
//
// When it is deferred and the goroutine panics, it does not wait for the other
// ranks: it returns an error, so that the panic prints its trace and ends the job.
//
// With LOCKSTEP_MPI_CHECK=1 it also returns an error for requests and messages that are left.
//
// It is MPI_Finalize.
func Finalize() error {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	if err := running(); err != nil {
		return named("Finalize", err)
	}
	if proc.Panicking() {
		return named("Finalize", yieldToPanic())
	}
	// Any gated call shows whether this goroutine may end a funneled MPI.
	if session.level == ThreadFunneled {
		var flag int32
		if err := mpiIsThreadMain.call(ref(&flag)); err != nil {
			return named("Finalize", err)
		}
	}
	var left error
	if checking && !side.closed {
		var err error
		if left, err = checkEnd(); err != nil {
			return named("Finalize", err)
		}
	}
	if err := closeGate(func() { withdrawReceives(); freeLeftoverPersistent() }); err != nil {
		return named("Finalize", err)
	}
	if session.attached {
		return named("Finalize", errors.Join(detach(), left))
	}
	defer session.release()
	return named("Finalize", errors.Join(session.onMainThread(stop), left))
}

func detach() error {
	if session.level == ThreadFunneled {
		defer runtime.UnlockOSThread()
	}
	var ended int32
	err := mpiFinalized.ungated(ref(&ended))
	if err != nil || ended != 0 {
		return err
	}
	err = freeLiveTypes()
	for i, c := range []*constant{commWorld, commSelf} {
		h := &session.hostHandlers[i]
		err = errors.Join(err, mpiCommSetErrhandler.ungated(c.arg(), word(*h)), mpiErrhandlerFree.ungated(ref(h)))
	}
	return err
}

func stop() error {
	if err := freeLeftoverWindows(); err != nil {
		return err
	}
	// Over TCP, MPICH 4.0 with UCX can hang in MPI_Finalize: a rank waits for an acknowledgement
	// from each peer that it has sent to, and a peer that has all of its own stops answering. An
	// all-to-all makes the peers wait for each other, and the pause lets the traffic end first.
	mayUseTCP := os.Getenv("MPI_LOCALNRANKS") != strconv.Itoa(session.world.size) || os.Getenv("UCX_TLS") != ""
	mayHangInFinalize := library.family == mpich && session.world.size > 1 && mayUseTCP
	if mayHangInFinalize {
		src, dst := make([]byte, session.world.size), make([]byte, session.world.size)
		if err := mpiAlltoall.blocking.ungated(in(src), word(1), typeByte.arg(), out(dst), word(1), typeByte.arg(), commWorld.arg()); err != nil {
			return err
		}
	}
	// The barrier carries on sends that nobody waited for, until their receivers are done.
	if err := errors.Join(mpiBarrier.blocking.ungated(commWorld.arg()), freeLiveTypes()); err != nil {
		return err
	}
	if mayHangInFinalize {
		time.Sleep(100 * time.Millisecond)
	}
	return signals.Keep(func() error {
		// Open MPI must stay loaded: version 5 leaves libc's mmap patched to jump into it.
		if err := mpiFinalize.ungated(); err != nil || isOpenMPI() {
			return err
		}
		// MPICH 5 takes leave of its launcher in an exit handler, which Go never runs;
		// Hydra would then kill the ranks that are still working. Unloading runs it.
		return library.Close()
	})
}
