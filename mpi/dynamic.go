package mpi

import (
	"errors"
	"fmt"
	"runtime"
)

var (
	mpiWinCreateDynamic = declare("MPI_Win_create_dynamic")
	mpiWinAttach        = declare("MPI_Win_attach")
	mpiWinDetach        = declare("MPI_Win_detach")
)

// An attachment is memory in a dynamic window.
type attachment struct {
	memory []byte
	pin    runtime.Pinner
}

// WinCreateDynamic makes a window with no memory, to which each rank adds some with [Win.Attach].
// It is collective.
//
// An offset in such a window is an address on the target, and counts bytes. It cannot be checked: an
// access beyond the attached memory may overwrite anything there.
//
// It is MPI_Win_create_dynamic.
func WinCreateDynamic[T any](c *Comm, info Info) (*Win[T], error) {
	k := begin[T](c, "WinCreateDynamic")
	defer k.reserve().release()
	w := newWin[T](&k, 0, 0)
	w.attached = map[int]*attachment{}
	hints := k.newInfo(info)
	k.do(mpiWinCreateDynamic, word(hints), k.on(), ref(&w.handle))
	k.freeInfo(hints)
	if fromLibrary(k.err) && k.comm.size == 1 {
		k.err = fmt.Errorf("%w; some builds of Open MPI 4 cannot do this for a single rank, so use WinAllocate", k.err)
	}
	return w.open(&k)
}

// Attach adds buf to a dynamic window, and returns its address, which other ranks pass as an offset.
// It stays pinned until [Win.Detach] or [Win.Free].
//
// It is MPI_Win_attach and MPI_Get_address.
func (w *Win[T]) Attach(buf []T) (address int, err error) {
	k, win := w.beginDynamic("Attach")
	if len(buf) == 0 {
		k.failf("the slice is empty")
	}
	if k.failed() {
		return 0, k.end()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	a := &attachment{memory: memory(buf)}
	for _, other := range w.attached {
		if overlap(a.memory, other.memory) {
			k.failf("the slice overlaps one that is attached")
		}
	}
	a.pin.Pin(&a.memory[0])
	k.do(mpiWinAttach, win, out(buf), word(len(a.memory)))
	if k.failed() {
		a.pin.Unpin()
		return 0, k.end()
	}
	address = addressOf(a.memory) // the pin keeps it valid
	w.attached[address] = a
	return address, nil
}

// Detach takes a slice from [Win.Attach] out of the window. No rank may still be accessing it.
//
// It is MPI_Win_detach.
func (w *Win[T]) Detach(buf []T) error {
	k, _ := w.beginDynamic("Detach")
	if k.failed() {
		return k.end()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	k.check(w.detach(addressOf(memory(buf)), (*function).call))
	return k.end()
}

func addressOf(b []byte) int { return distance(nil, b) }

func (w *Win[T]) beginDynamic(name string) (call, arg) {
	k, win := w.begin(name)
	if !k.failed() && w.attached == nil {
		k.failf("the window is not from WinCreateDynamic")
	}
	return k, win
}

func (w *Win[T]) detach(address int, invoke func(*function, ...arg) error) error {
	a := w.attached[address]
	if a == nil {
		return errors.New("the slice does not start where an attached one does")
	}
	if err := invoke(mpiWinDetach, word(w.handle), word(address)); err != nil {
		return err
	}
	a.pin.Unpin()
	delete(w.attached, address)
	return nil
}

func (w *Win[T]) detachAll(invoke func(*function, ...arg) error) (err error) {
	for address := range w.attached {
		err = errors.Join(err, w.detach(address, invoke))
	}
	return err
}
