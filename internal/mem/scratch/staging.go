package scratch

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Staging is a Buffer for memory that a communication library sees.
//
// A library may cache the registration of such memory with a network card. Go returns unused
// pages to the kernel in a way that the library does not notice, and the card would go on
// using the old ones. So this memory is mapped outside Go's heap, and is never unmapped.
// Neither is it collected: what is not released is lost.
type Staging struct{ block *block }

// A block is a mapping whose length is a power of two.
type block struct{ mem []byte }

const smallestBlock = 4096

// A freeList holds the unused blocks of one length.
type freeList struct {
	recent [4]atomic.Pointer[block] // what one call needs, without the lock
	mu     sync.Mutex
	older  []*block
	made   int
}

var freeLists [bits.UintSize]freeList

func sizeClass(size int) int { return bits.Len(uint(max(size, smallestBlock) - 1)) }

// Reserve returns size bytes. The contents are kept unless the memory has to grow, and
// then nothing may still be using it.
func (s *Staging) Reserve(size int) []byte {
	if s.block == nil || len(s.block.mem) < size {
		s.Release()
		s.block = takeBlock(sizeClass(size))
	}
	return s.block.mem[:size]
}

// Release gives the memory back. Nothing may still be using it.
func (s *Staging) Release() {
	if s.block != nil {
		putBlock(s.block)
		s.block = nil
	}
}

// StagingInUse returns the bytes that have been reserved and not released. It is exact only
// while no other goroutine does either.
func StagingInUse() (bytes int) {
	for class := range freeLists {
		bytes += freeLists[class].inUse() << class
	}
	return bytes
}

func (l *freeList) inUse() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	blocks := l.made - len(l.older)
	for i := range l.recent {
		if l.recent[i].Load() != nil {
			blocks--
		}
	}
	return blocks
}

func takeBlock(class int) *block {
	l := &freeLists[class]
	for i := range l.recent {
		if b := l.recent[i].Load(); b != nil && l.recent[i].CompareAndSwap(b, nil) {
			return b
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.older) - 1; last >= 0 {
		b := l.older[last]
		l.older = l.older[:last]
		return b
	}
	l.made++
	mem, err := unix.Mmap(-1, 0, 1<<class, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		mem = make([]byte, 1<<class) // Go keeps these pages too, since the list keeps the block
	}
	return &block{mem}
}

func putBlock(b *block) {
	l := &freeLists[sizeClass(len(b.mem))]
	for i := range l.recent {
		if l.recent[i].Load() == nil && l.recent[i].CompareAndSwap(nil, b) {
			return
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.older = append(l.older, b)
}
