package store

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// A file has no connections, so a rank shows that it lives by locking a byte, which the
// kernel frees when the process ends. The bytes are in a second, empty file: the log is locked
// whole. The leader looks at every rank's byte, and the others at the leader's.

const (
	locksSuffix = ".ranks"
	lostKey     = "lost"
	scanEvery   = 200 * time.Millisecond
)

func presenceKey(rank int) string { return fmt.Sprint("present/", rank) }

type fileLocks struct {
	file      *os.File // nil if this rank takes no part
	in        rendezvous
	rank      int
	watches   int // the ranks below this number
	scannedAt time.Time
}

// byteOf keeps the bytes of different rendezvous apart.
func (l *fileLocks) byteOf(rank int) *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Start: int64(crc32.ChecksumIEEE([]byte(l.in.id)))*maxSize + int64(rank), Len: 1}
}

func (l *fileLocks) isFree(rank int) bool {
	lock := l.byteOf(rank)
	return linux.GetLock(l.file.Fd(), lock) == nil && lock.Type == unix.F_UNLCK
}

func (l *fileLocks) close() {
	if l.file != nil {
		_ = l.file.Close() // nothing was written
	}
	l.file = nil
}

// declare implements presence.
func (f *file) declare(ctx context.Context, r rendezvous, loss *LostError) error {
	switch {
	case loss != nil && loss.Reason != "":
		_, err := f.CompareSet(ctx, r.key(lostKey), nil, encode(*loss))
		return err
	case loss != nil && f.lockOwnByte(r, loss.Rank):
		return f.Set(ctx, r.key(presenceKey(loss.Rank)), encode(*loss))
	case loss == nil && f.locks.file != nil:
		return f.Set(ctx, r.key(presenceKey(f.locks.rank)), nil)
	}
	return nil
}

// lockOwnByte reports false where a free byte would prove nothing. A leader that has no lock
// is that of a job that was killed, or has a file system on which locks do not reach this host.
func (f *file) lockOwnByte(r rendezvous, rank int) bool {
	l := &f.locks
	l.close()
	l.in, l.rank, l.watches = r, rank, 1
	flags := os.O_RDWR
	if rank == 0 {
		l.watches, flags = f.size, flags|os.O_CREATE
	}
	var err error
	if l.file, err = os.OpenFile(f.Name()+locksSuffix, flags, 0o600); err != nil {
		return false
	}
	if rank != 0 && l.isFree(0) || linux.SetLock(l.file.Fd(), l.byteOf(rank)) != nil {
		l.close()
	}
	return l.file != nil
}

// findLoss returns the loss of a rank, if there is one.
func (f *file) findLoss(ctx context.Context) error {
	l := &f.locks
	if l.file != nil && time.Since(l.scannedAt) >= scanEvery {
		l.scannedAt = time.Now()
		for rank := range l.watches {
			if err := f.checkRank(ctx, rank); err != nil {
				return err
			}
		}
	}
	if loss, found := f.log.values[l.in.key(lostKey)]; found {
		return decodeLoss(loss)
	}
	return nil
}

// checkRank records a rank's loss if it is present in the log and has no lock.
func (f *file) checkRank(ctx context.Context, rank int) error {
	l := &f.locks
	key := l.in.key(presenceKey(rank))
	if rank == l.rank || len(f.log.values[key]) == 0 || !l.isFree(rank) {
		return nil
	}
	// It may have withdrawn since the log was read.
	if err := f.refresh(ctx); err != nil || len(f.log.values[key]) == 0 {
		return err
	}
	_, err := f.CompareSet(ctx, l.in.key(lostKey), nil, f.log.values[key])
	return err
}

// removeLocks removes the second file, if the leader has made it.
func (f *file) removeLocks() error {
	if err := os.Remove(f.Name() + locksSuffix); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Close closes both files.
func (f *file) Close() error {
	f.locks.close()
	return f.File.Close()
}
