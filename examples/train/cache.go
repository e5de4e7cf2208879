package main

import (
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func defaultCache() string {
	base, err := os.UserCacheDir()
	if err != nil {
		return "train-cache"
	}
	return filepath.Join(base, "lockstep", "train")
}

// unpacked returns the path of a plain copy of folder's file name or name.gz. It
// unpacks into the cache unless an earlier call has.
func unpacked(folder, cache, name string) (string, error) {
	plain := filepath.Join(folder, name)
	if info, err := os.Stat(plain); err == nil && info.Mode().IsRegular() {
		return plain, nil
	}
	source, err := filepath.Abs(plain + ".gz")
	if err != nil {
		return "", err
	}
	info, err := os.Stat(source)
	if err != nil {
		return "", fmt.Errorf("%w; install Debian's dataset-fashion-mnist, or name a folder with the data set's four files in -data", err)
	}
	// The key keeps another folder's data, or a replaced file's, from being taken for this.
	key := sha256.Sum256(fmt.Append(nil, source, info.Size(), info.ModTime().UnixNano()))
	path := filepath.Join(cache, fmt.Sprintf("%s.%x", name, key[:6]))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := replaceFile(path, func(w io.Writer) error { return gunzip(w, source) }); err != nil {
		return "", fmt.Errorf("unpacking %s into %s: %w; check -data and -cache", source, cache, err)
	}
	return path, nil
}

func gunzip(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	r, err := gzip.NewReader(f)
	if err == nil {
		_, err = io.Copy(w, r)
	}
	return errors.Join(err, f.Close())
}

// mapFile maps a file for good, so that all ranks of a node share one copy of it.
func mapFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var data []byte
	info, err := f.Stat()
	if err == nil && info.Size() > 0 {
		data, err = unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	}
	return data, errors.Join(err, f.Close())
}
