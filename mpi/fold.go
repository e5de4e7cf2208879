package mpi

import "github.com/lockstep/lockstep/internal/elem"

// Where the arithmetic is ours, the library only moves data. The operands arrive
// as rows, one for each rank, and are folded from the first row to the last. So
// the library never calls back into Go, an operation need not commute, and every
// rank gets the same bits.
//
// A short vector is gathered whole. A long one goes in rounds: each rank receives
// the rows of its own share of a round, folds them, and the shares are gathered.
// A nonblocking call must do all its communication at the start, or it could not
// complete while a peer is blocked elsewhere, so it always gathers whole vectors.
const (
	wholeBytes = 16 << 10 // the most, over all rows, that is gathered whole by choice
	roundBytes = 1 << 20  // the rows of one round, to stay in cache
)

// apply folds the first count rows, of size bytes each, and returns the result,
// which replaces the first row.
func (by *reducer) apply(rows []byte, size, count int) []byte {
	switch {
	case count == 0 || size == 0:
		return nil
	case by.custom == nil:
		by.kernel.Fold(rows[:size], nil, &elem.Rows{Data: rows, Stride: size, Count: count})
	default:
		for i := 1; i < count; i++ {
			by.custom(rows[:size], rows[i*size:][:size])
		}
	}
	return rows[:size]
}

// gatherRows returns every rank's src, and how many of them this rank's result covers.
func (k *call) gatherRows(how reach, src []byte, root int) (rows []byte, count int) {
	count = k.comm.size
	switch {
	case how == reachInclusive:
		count = k.comm.rank + 1
	case how == reachExclusive:
		count = k.comm.rank
	case how == reachRoot && k.comm.rank != root:
		k.gather(nil, src, root)
		return nil, 0
	}
	rows = k.scratch(forRows, len(src)*k.comm.size)
	if how == reachRoot {
		k.gather(rows, src, root)
	} else {
		k.allgather(rows, src)
	}
	return rows, count
}

func (k *call) fold(how reach, dst, src []byte, by *reducer, root int) {
	ranks := k.comm.size
	for len(src) > 0 && !k.failed() {
		n := min(len(src), k.piece(roundBytes/ranks))
		share := min(n, k.count(src)/ranks*k.unit.size)
		if how <= reachRoot && share > 0 && len(src)*ranks > wholeBytes {
			n = share * ranks
			k.foldShares(how, dst[:min(n, len(dst))], src[:n], by, root)
		} else {
			rows, count := k.gatherRows(how, src[:n], root)
			if k.failed() {
				return
			}
			copy(dst, by.apply(rows, n, count))
		}
		dst, src = dst[min(n, len(dst)):], src[n:]
	}
}

func (k *call) foldShares(how reach, dst, src []byte, by *reducer, root int) {
	rows := k.scratch(forRows, len(src))
	k.alltoall(rows, src)
	if k.failed() {
		return
	}
	share := by.apply(rows, len(src)/k.comm.size, k.comm.size)
	if how == reachRoot {
		k.gather(dst, share, root)
	} else {
		k.allgather(dst, share)
	}
}

func (k *call) startFold(how reach, dst, src []byte, by reducer, root int) {
	rows, count := k.gatherRows(how, src, root)
	k.request.finish = func() { copy(dst, by.apply(rows, len(dst), count)) }
}
