package mpi

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// A Comm is a communicator: a set of ranks, and a space for their messages that
// is apart from every other communicator's.
//
// All its ranks must make its collective calls in the same order, so goroutines
// that make them at once each need their own, from [Comm.Dup]. A collective call that
// finds another goroutine in one returns an error.
//
// A rank that is left out of a new communicator gets nil, which is MPI_COMM_NULL.
type Comm struct {
	handle      handle
	rank, size  int
	remote      int  // the size of the other group, in an intercommunicator
	directRanks int  // size, or 0 if no call may take the direct path
	borrowed    bool // not this package's to free
	checked     checkedComm
	freed       atomic.Bool
	requests    atomic.Int64 // those that are not complete, less 1 after Free
	reserved    atomic.Bool  // a goroutine is in a collective call
	scratch     [scratchUses][]byte
	staging     [scratchUses]scratch.Staging // in its place, where a registration cache may be on
}

// Undefined is the color that joins no communicator, the rank of a process outside
// a group, and the index from [WaitAny] when nothing is left to wait for.
const Undefined = -1

var (
	mpiCommRank          = declare("MPI_Comm_rank")
	mpiCommSize          = declare("MPI_Comm_size")
	mpiCommSetErrhandler = declare("MPI_Comm_set_errhandler")
	mpiCommDup           = declare("MPI_Comm_dup")
	mpiCommIdup          = declare("MPI_Comm_idup")
	mpiCommSplit         = declare("MPI_Comm_split")
	mpiCommSplitType     = declare("MPI_Comm_split_type")
	mpiCommCreate        = declare("MPI_Comm_create")
	mpiCommCreateGroup   = declare("MPI_Comm_create_group")
	mpiCommCompare       = declare("MPI_Comm_compare")
	mpiCommFree          = declare("MPI_Comm_free")
)

// World returns the communicator of all ranks, or nil before [Init].
//
// It is MPI_COMM_WORLD.
func World() *Comm {
	if !Initialized() {
		return nil
	}
	return session.world
}

// Self returns the communicator of this rank alone, or nil before [Init].
//
// It is MPI_COMM_SELF.
func Self() *Comm {
	if !Initialized() {
		return nil
	}
	return session.self
}

// adopt wraps h, and makes its errors return to the caller.
func adopt(h handle, invoke func(*function, ...arg) error) (*Comm, error) {
	var rank, size, inter, remote int32
	err := errors.Join(
		invoke(mpiCommSetErrhandler, word(h), errorsReturn.arg()),
		invoke(mpiCommRank, word(h), ref(&rank)),
		invoke(mpiCommSize, word(h), ref(&size)),
		invoke(mpiCommTestInter, word(h), ref(&inter)))
	if err == nil && inter != 0 {
		err = invoke(mpiCommRemoteSize, word(h), ref(&remote))
	}
	if err != nil {
		return nil, err
	}
	c := &Comm{handle: h, rank: int(rank), size: int(size), remote: int(remote)}
	if inter == 0 && !checking {
		c.directRanks = c.size
	}
	return c, nil
}

// endComm finishes a call that made the communicator h.
func (k *call) endComm(h handle) (*Comm, error) {
	if k.failed() || h == commNull.handle() {
		return nil, k.end()
	}
	c, err := adopt(h, (*function).call)
	if err == nil {
		c.checked.exempt = k.comm.checked.exempt
	}
	if err == nil && k.checked != nil {
		k.identify(c)
		err = k.err
	}
	return c, named(k.name, err)
}

var (
	errNilComm   = errors.New("the communicator is nil: this rank is not a member, or asked for it before Init or before its Idup was complete")
	errFreedComm = fmt.Errorf("the communicator was %w", ErrFreed)
)

func (c *Comm) usable() error {
	switch err := running(); {
	case err != nil:
		return err
	case c == nil || c.size == 0:
		return errNilComm
	case c.freed.Load():
		return errFreedComm
	}
	return nil
}

// Rank returns this process's rank in c, or [Undefined] if c is nil.
func (c *Comm) Rank() int {
	if c == nil {
		return Undefined
	}
	return c.rank
}

// Size returns the number of ranks in c, or 0 if c is nil.
func (c *Comm) Size() int {
	if c == nil {
		return 0
	}
	return c.size
}

// Dup returns a new communicator with the same ranks. It is collective.
//
// It is MPI_Comm_dup.
func (c *Comm) Dup() (*Comm, error) {
	k := begin[byte](c, "Dup")
	defer k.reserve().release()
	return k.endComm(k.create(mpiCommDup, k.on()))
}

// Idup starts a [Comm.Dup]. The new communicator may be used once the request is complete.
//
// It is MPI_Comm_idup.
func (c *Comm) Idup() (*Comm, *Request, error) {
	h, dup := make([]handle, 1), new(Comm)
	k := beginStarted(c, "Idup", h, nil)
	defer k.reserve().release()
	k.issue(forms{started: mpiCommIdup}, k.on(), out(h))
	if k.checked != nil && !k.failed() {
		k.identifyDup(dup)
	}
	r := k.request
	r.finish = func() {
		dup.handle, dup.rank, dup.size, dup.remote, dup.directRanks = h[0], c.rank, c.size, c.remote, c.directRanks
		r.err = mpiCommSetErrhandler.call(word(h[0]), errorsReturn.arg())
	}
	if _, err := k.endStarted(); err != nil {
		return nil, nil, err
	}
	return dup, r, nil
}

// Split returns a communicator of the ranks that give the same color, ordered by
// key and then by their rank in c. The color [Undefined] gets nil. It is collective.
//
// It is MPI_Comm_split.
func (c *Comm) Split(color, key int) (*Comm, error) {
	k := begin[byte](c, "Split")
	defer k.reserve().release()
	if color < Undefined || color > math.MaxInt32 {
		k.failf("color %d is neither Undefined nor from 0 to %d", color, math.MaxInt32)
	}
	if key != int(int32(key)) {
		k.failf("key %d does not fit in 32 bits", key)
	}
	if color == Undefined && !k.failed() {
		color = undefined.value
	}
	return k.endComm(k.create(mpiCommSplit, k.on(), word(color), word(key)))
}

// SplitShared returns a communicator of the ranks that can share memory with this
// one, in their order in c. It is collective.
//
// It is MPI_Comm_split_type with MPI_COMM_TYPE_SHARED.
func (c *Comm) SplitShared() (*Comm, error) {
	k := begin[byte](c, "SplitShared")
	defer k.reserve().release()
	k.needsIntra()
	return k.splitShared()
}

func (k *call) splitShared() (*Comm, error) {
	return k.endComm(k.create(mpiCommSplitType, k.on(), commTypeShared.arg(), word(k.comm.rank), infoNull.arg()))
}

// Create returns a communicator of g's members, which must be in c, or nil on
// other ranks. All ranks of c call it.
//
// It is MPI_Comm_create.
func (c *Comm) Create(g *Group) (*Comm, error) {
	k := begin[byte](c, "Create")
	defer k.reserve().release()
	return k.endComm(k.create(mpiCommCreate, k.on(), k.subgroup(g)))
}

// CreateGroup is like [Comm.Create], but only g's members need call it. The tag
// tells apart calls that goroutines make at once.
//
// It is MPI_Comm_create_group.
func (c *Comm) CreateGroup(g *Group, tag int) (*Comm, error) {
	k := begin[byte](c, "CreateGroup")
	k.needsIntra()
	group, checkedTag := k.subgroup(g), k.tag(tag)
	if g.Rank() == Undefined {
		return nil, k.end()
	}
	return k.endComm(k.create(mpiCommCreateGroup, k.on(), group, checkedTag))
}

// A Likeness is how two communicators or groups compare.
type Likeness int

// The results of [Comm.Compare] and [Group.Compare].
const (
	Unequal   Likeness = iota // different members
	Similar                   // the same members in another order
	Congruent                 // different communicators with the same members in the same order
	Identical                 // one communicator, or groups with the same members in the same order
)

func likeness(result int32) Likeness {
	switch int(result) {
	case compareIdentical.value:
		return Identical
	case compareCongruent.value:
		return Congruent
	case compareSimilar.value:
		return Similar
	}
	return Unequal
}

// Compare tells how alike c and other are.
//
// It is MPI_Comm_compare.
func (c *Comm) Compare(other *Comm) (Likeness, error) {
	k := begin[byte](c, "Compare")
	k.check(other.usable())
	if k.failed() {
		return Unequal, k.end()
	}
	var result int32
	k.do(mpiCommCompare, k.on(), word(other.handle), ref(&result))
	return likeness(result), k.end()
}

// Free releases c. Requests that are under way still complete. It is collective.
// Freeing nil does nothing, so that every rank can defer it after a split.
//
// It is MPI_Comm_free.
func (c *Comm) Free() error {
	if c == nil {
		return nil
	}
	k := begin[byte](c, "Free")
	if c.borrowed {
		k.failf("World, Self and communicators from CommFromHandle are not the caller's to free")
	}
	k.retire(&c.freed, errFreedComm, func() { k.check(c.dropReference()) })
	return k.end()
}

// dropReference is called by Free and by each request that completes, and the last of them
// frees the handle. Open MPI 4 and 5 crash if it goes before a nonblocking collective.
func (c *Comm) dropReference() error {
	if c.requests.Add(-1) >= 0 {
		return nil
	}
	h := c.handle
	err := mpiCommFree.call(ref(&h))
	if err != nil {
		c.requests.Add(1)
		return err
	}
	for use := range c.staging {
		c.staging[use].Release()
	}
	return nil
}
