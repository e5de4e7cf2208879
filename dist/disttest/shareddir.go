package disttest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// root holds the temporary files of all ranks. Main sets it, and removes it at the end.
var root string

// SharedDir returns a temporary folder that is the same on all ranks, and empty when
// the test begins. Any rank may call it, inside or outside [Run]. Each test and subtest
// has its own, which lasts over all of its calls of Run.
//
// On several hosts, TMPDIR must name a folder that they share.
func SharedDir(t *testing.T) string {
	t.Helper()
	requireMain(t, "SharedDir")
	if _, err := os.Stat(root); err != nil {
		t.Fatalf("disttest: this host does not see rank 0's temporary folder; set TMPDIR to a folder that all hosts share: %v", err)
	}
	name := "0"
	switch current.(type) {
	case *parent:
		removeAfter(t)
	case *launchedRank: // no rank knows when the others are done with the last repetition's
		name = strconv.Itoa(repetition(t))
	}
	dir := filepath.Join(folderOf(t), name)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		t.Fatal("disttest:", err)
	}
	return dir
}

// folderOf returns the folder that holds the shared folders of t and its subtests.
// Hashes keep the path short enough for a socket, whatever the names.
func folderOf(t *testing.T) string {
	dir := root
	for name := range strings.SplitSeq(t.Name(), "/") {
		hash := sha256.Sum256([]byte(name))
		dir = filepath.Join(dir, fmt.Sprintf("%x", hash[:6]))
	}
	return dir
}

func removeAfter(t *testing.T) {
	records.Lock()
	defer records.Unlock()
	// Only once, so that the cleanups which a test adds after its first call still have the folder.
	if r := recordOf(t); !r.removes {
		r.removes = true
		t.Cleanup(func() {
			if err := os.RemoveAll(folderOf(t)); err != nil {
				t.Error("disttest:", err)
			}
		})
	}
}

func makeRoot() (string, error) {
	dir, err := os.MkdirTemp("", "disttest")
	if err != nil {
		return "", err
	}
	return filepath.Abs(dir)
}
