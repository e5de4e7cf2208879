package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// A file is a store in a log that all ranks can open. Each rank keeps a copy of the
// table, and reads only what is new. Writers hold a lock, since appending is not
// atomic on NFS. Its calls must not overlap.
type file struct {
	*os.File
	info fs.FileInfo
	log  fileLog

	size  int // of the job
	locks fileLocks
}

// openFile creates the file if asked to, and otherwise waits for it.
func openFile(ctx context.Context, path string, create bool) (*file, error) {
	flags := os.O_RDWR
	if create {
		flags |= os.O_CREATE
	}
	for retry := (backoff{}); ; {
		// Opening the directory also makes NFS forget that the file was absent.
		dir, err := os.OpenFile(filepath.Dir(path), os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err == nil {
			err = dir.Close()
		}
		if err != nil {
			return nil, fmt.Errorf("the file needs a directory that all ranks share: %w", err)
		}
		opened, err := os.OpenFile(path, flags, 0o600)
		if err == nil {
			return adoptFile(ctx, opened)
		}
		if create || !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if err := retry.pause(ctx); err != nil {
			return nil, fmt.Errorf("the file is not there: %w", err)
		}
	}
}

func adoptFile(ctx context.Context, opened *os.File) (f *file, err error) {
	f = &file{File: opened, log: fileLog{values: map[string][]byte{}}}
	if f.info, err = f.Stat(); err == nil && !f.info.Mode().IsRegular() {
		err = errForeignFile
	}
	if err == nil {
		err = f.refresh(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if f.info.Mode().Perm()&0o077 != 0 {
		_ = f.Chmod(0o600) // the job's secrets pass through it; some file systems have no modes
	}
	return f, nil
}

// locked brings the copy up to date and runs then, under a lock of the given kind.
func (f *file) locked(ctx context.Context, kind int16, then func(size int64) error) error {
	lock := func(kind int16) error { return linux.SetLock(f.Fd(), &unix.Flock_t{Type: kind}) }
	for retry := (backoff{}); ; {
		err := lock(kind)
		if err == nil {
			break
		}
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
			return lostIfStale(fmt.Errorf("cannot lock the file; use a file system with locks, or tcp://: %w", err))
		}
		if err := retry.pause(ctx); err != nil {
			return err
		}
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		err = f.log.read(io.NewSectionReader(f, f.log.end, size-f.log.end))
	}
	if err == nil && size < f.log.end {
		err = fmt.Errorf("%w: the file was cut short", errLost)
	}
	if err == nil {
		err = then(size)
	}
	return lostIfStale(errors.Join(err, lock(unix.F_UNLCK)))
}

// lostIfStale knows how NFS reports a file that another host has removed.
func lostIfStale(err error) error {
	if errors.Is(err, unix.ESTALE) {
		return fmt.Errorf("%w: the file was removed", errLost)
	}
	return err
}

func (f *file) refresh(ctx context.Context) error {
	return f.locked(ctx, unix.F_RDLCK, func(int64) error { return nil })
}

// look opens the path anew, which gets past the caches of NFS.
func (f *file) look() (size int64, same bool) {
	again, err := os.Open(f.Name())
	if err != nil {
		return 0, !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESTALE)
	}
	info, err := again.Stat()
	if errors.Join(err, again.Close()) != nil {
		return 0, false
	}
	return info.Size(), os.SameFile(info, f.info)
}

func (f *file) update(ctx context.Context, key string, change change) (value []byte, err error) {
	err = f.locked(ctx, unix.F_WRLCK, func(size int64) (err error) {
		old, exists := f.log.values[key]
		var store bool
		value, store, err = change(old, exists)
		if !store {
			return err
		}
		if err := checkLengths(key, value); err != nil {
			return err
		}
		if size > f.log.end { // a writer died in mid-record
			if err := f.Truncate(f.log.end); err != nil {
				return err
			}
		}
		record := f.log.record(key, value)
		if _, err := f.WriteAt(record, f.log.end); err != nil {
			return err
		}
		return f.log.read(bytes.NewReader(record))
	})
	return value, err
}

func (f *file) Set(ctx context.Context, key string, value []byte) error {
	_, err := f.update(ctx, key, setTo(value))
	return err
}

func (f *file) Add(ctx context.Context, key string, delta int64) (sum int64, err error) {
	_, err = f.update(ctx, key, addTo(delta, &sum))
	return sum, err
}

func (f *file) CompareSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	return f.update(ctx, key, swap(expected, desired))
}

func (f *file) Check(ctx context.Context, key string) (bool, error) {
	err := f.refresh(ctx)
	_, found := f.log.values[key]
	return found, err
}

func (f *file) Get(ctx context.Context, key string) ([]byte, error) {
	for retry := (backoff{}); ; {
		// Looking comes before reading, so that the last records of a removed file count.
		size, same := f.look()
		if size != f.log.end || !same {
			if err := f.refresh(ctx); err != nil {
				return nil, err
			}
		}
		if value, found := f.log.values[key]; found {
			return bytes.Clone(value), nil
		}
		if err := f.findLoss(ctx); err != nil {
			return nil, err
		}
		if !same {
			return nil, fmt.Errorf("%w: the file was removed", errLost)
		}
		if err := retry.pause(ctx); err != nil {
			return nil, err
		}
	}
}

func (f *file) Wait(ctx context.Context, key string) error {
	_, err := f.Get(ctx, key)
	return err
}

// remove deletes the file, unless the path has come to name another.
func (f *file) remove() error {
	if _, same := f.look(); !same {
		return nil
	}
	return errors.Join(f.removeLocks(), os.Remove(f.Name()))
}
