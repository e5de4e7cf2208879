package store

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// lastLog returns the file of a job of two ranks, as it was just before the job's end.
func lastLog(t testing.TB) []byte {
	path := filepath.Join(t.TempDir(), "meet")
	first, second := joinPair(t, path, 0)
	require.NoError(t, second.Set(t.Context(), "address", []byte("stale")))
	log, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, second.Close())
	require.NoError(t, first.Close())
	return log
}

// joinPair gives rank 1 a head start.
func joinPair(t testing.TB, path string, lead time.Duration) (first, second *Session) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	joined := make(chan error, 1)
	go func() {
		var err error
		second, err = Join(ctx, Config{URL: "file://" + path, Rank: 1, Size: 2})
		joined <- err
	}()
	select {
	case err := <-joined:
		t.Fatalf("rank 1 did not wait for rank 0: %v", err)
	case <-time.After(lead):
	}
	first, err := Join(ctx, Config{URL: "file://" + path, Size: 2})
	require.NoError(t, err)
	require.NoError(t, <-joined)
	return first, second
}

// The earlier job may have died at any byte.
func TestStaleFile(t *testing.T) {
	t.Parallel()
	log, path := lastLog(t), filepath.Join(t.TempDir(), "meet")
	for end := len(log); end >= 0; end -= min(max(end, 1), 7) {
		require.NoError(t, os.WriteFile(path, log[:end], 0o644))
		first, second := joinPair(t, path, 3*time.Millisecond)
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())

		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		_, err = first.Get(brief, "address")
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, second.Set(t.Context(), "address", []byte("fresh")))
		value, err := first.Get(t.Context(), "address")
		require.NoError(t, err)
		require.Equal(t, "fresh", string(value))

		require.NoError(t, first.Close())
		require.NoError(t, second.Close())
		require.NoFileExists(t, path)
	}
}

func TestStaleRoundHasNoRankZero(t *testing.T) {
	t.Parallel()
	log, path := lastLog(t), filepath.Join(t.TempDir(), "meet")
	open, _, found := bytes.Cut(log, []byte(outcomeKey))
	require.True(t, found)
	require.NoError(t, os.WriteFile(path, open, 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := Join(ctx, Config{URL: "file://" + path, Rank: 1, Size: 2})
	require.ErrorContains(t, err, "rank 0 never joined")
}

func TestUnusableFiles(t *testing.T) {
	dir := t.TempDir()
	const text = "someone's notes"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "notes"), []byte(text), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "newer"), []byte("lockstep store 2\n"), 0o644))
	for name, want := range map[string]string{
		"notes": "remove it, or choose another path", "newer": "of this version",
		"absent/meet": "a directory that all ranks share", ".": "is a directory",
	} {
		for rank := range 2 {
			_, err := Join(t.Context(), Config{URL: "file://" + dir + "/" + name, Rank: rank, Size: 2})
			require.ErrorContains(t, err, want)
		}
	}
	notes, err := os.ReadFile(filepath.Join(dir, "notes"))
	require.NoError(t, err)
	require.Equal(t, text, string(notes))
}

// Whatever a file holds, a record that is written at the end of its log counts.
func FuzzFileLog(f *testing.F) {
	f.Add(lastLog(f))
	f.Add(append([]byte(logHeader), make([]byte, 100)...))
	f.Fuzz(func(t *testing.T, content []byte) {
		before, after := fileLog{values: map[string][]byte{}}, fileLog{values: map[string][]byte{}}
		if err := before.read(bytes.NewReader(content)); err != nil {
			require.ErrorIs(t, err, errForeignFile)
			return
		}
		longer := append(bytes.Clone(content[:before.end]), before.record("key", []byte("value"))...)
		require.NoError(t, after.read(bytes.NewReader(longer)))
		before.values["key"] = []byte("value")
		require.Equal(t, fileLog{before.values, int64(len(longer))}, after)
	})
}
