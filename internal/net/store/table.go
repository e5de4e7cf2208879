package store

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
)

const (
	maxTable  = 1 << 30
	entryCost = 64 // counts against maxTable, so that empty entries are not free
)

var errFull = errors.New("the store is full")

// A table is a server's data. The bytes of a value never change, so a caller may
// keep them after the lock is gone.
type table struct {
	mu      sync.Mutex
	values  map[string][]byte
	queues  map[string][][]byte // none is empty
	watches map[string]*watch
	room    int

	loss []byte        // the first that a client has left behind
	lost chan struct{} // closed once there is one
}

// A watch wakes those who wait for one key, and nobody else.
type watch struct {
	arrived chan struct{}
	waiters int
}

func newTable() *table {
	return &table{values: map[string][]byte{}, queues: map[string][][]byte{}, watches: map[string]*watch{}, room: maxTable, lost: make(chan struct{})}
}

func cost(key string, value []byte) int { return entryCost + len(key) + len(value) }

// A change computes a key's new value from its old one.
type change func(old []byte, exists bool) (value []byte, store bool, err error)

func setTo(value []byte) change {
	return func([]byte, bool) ([]byte, bool, error) { return value, true, nil }
}

// addTo keeps a counter as decimal text, and leaves its new value in sum.
func addTo(delta int64, sum *int64) change {
	return func(old []byte, exists bool) (value []byte, store bool, err error) {
		*sum = 0
		if exists {
			*sum, err = strconv.ParseInt(string(old), 10, 64)
		}
		*sum += delta
		return strconv.AppendInt(nil, *sum, 10), err == nil, err
	}
}

// swap is PyTorch's compare-and-set, in which an empty expected also stands for a
// key that is absent, and an absent key otherwise answers with expected.
func swap(expected, desired []byte) change {
	return func(old []byte, exists bool) ([]byte, bool, error) {
		switch {
		case bytes.Equal(old, expected):
			return desired, true, nil
		case !exists:
			return expected, false, nil
		}
		return old, false, nil
	}
}

func appendTo(tail []byte) change {
	return func(old []byte, _ bool) ([]byte, bool, error) { return append(old, tail...), true, nil }
}

func (t *table) update(key string, f change) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old, exists := t.values[key]
	value, store, err := f(old, exists)
	if !store {
		return value, err
	}
	growth := cost(key, value)
	if exists {
		growth -= cost(key, old)
	}
	if len(value) > maxValue || growth > t.room {
		return nil, errFull
	}
	t.values[key], t.room = value, t.room-growth
	t.wake(key)
	return value, nil
}

func (t *table) wake(key string) {
	if w := t.watches[key]; w != nil {
		close(w.arrived)
		delete(t.watches, key)
	}
}

func (t *table) get(key string) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.values[key]
}

func (t *table) remove(key string) (removed int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, exists := t.values[key]
	if !exists {
		return 0
	}
	delete(t.values, key)
	t.room += cost(key, value)
	return 1
}

func (t *table) count() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return int64(len(t.values))
}

func (t *table) keys() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.values))
}

func (t *table) push(key string, value []byte) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if cost(key, value) > t.room {
		return errFull
	}
	t.queues[key], t.room = append(t.queues[key], value), t.room-cost(key, value)
	t.wake(key)
	return nil
}

// pop also returns the length that the queue had.
func (t *table) pop(key string) (value []byte, length int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue := t.queues[key]
	if len(queue) == 0 {
		return nil, 0
	}
	value, queue[0] = queue[0], nil
	t.queues[key] = queue[1:]
	if len(queue) == 1 {
		delete(t.queues, key)
	}
	t.room += cost(key, value)
	return value, int64(len(queue))
}

func (t *table) queueLen(key string) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return int64(len(t.queues[key]))
}

func (t *table) lacks(key string) bool {
	_, exists := t.values[key]
	return !exists && t.queues[key] == nil
}

func (t *table) has(keys []string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(keys, t.lacks)
}

// lose ends every wait for a key that is absent, now and later.
func (t *table) lose(loss []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.loss == nil && len(loss) > 0 {
		t.loss = loss
		close(t.lost)
	}
}

// firstLoss returns what lose was given, or nil.
func (t *table) firstLoss() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.loss
}

// await reports whether key was there before cancel closed, or a rank was lost.
func (t *table) await(key string, cancel <-chan struct{}) bool {
	t.mu.Lock()
	if !t.lacks(key) {
		t.mu.Unlock()
		return true
	}
	w := t.watches[key]
	if w == nil {
		w = &watch{arrived: make(chan struct{})}
		t.watches[key] = w
	}
	w.waiters++
	t.mu.Unlock()

	select {
	case <-w.arrived:
		return true
	case <-cancel:
	case <-t.lost:
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w.waiters--
	if w.waiters == 0 && t.watches[key] == w {
		delete(t.watches, key)
	}
	return !t.lacks(key)
}
