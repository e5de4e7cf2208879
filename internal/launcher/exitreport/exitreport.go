// Package exitreport carries a rank's last words to the launcher on its node: why it
// is about to fail, and whether that is only because it lost another rank. Exit
// codes and their order cannot tell the cause from its consequences.
//
// The launcher holds a memfd, to which ranks append through /proc. So a shell in
// between does no harm, and nothing is left behind.
package exitreport

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/settings/env"
)

const (
	textLimit = 16 << 10
	bookLimit = 64 << 20
)

// An Epitaph is what one rank has said.
type Epitaph struct {
	Rank int
	Text string
	Lost int // the first rank that it lost, or -1
}

// Leave tells the launcher why this rank is about to exit with a failure. Under
// any other launcher than ours it does nothing, and reports false.
func Leave(text string) bool { return write(Epitaph{Text: text[:min(len(text), textLimit)], Lost: -1}) }

var lost sync.Once

// Lost tells the launcher that a call has failed for want of the given world rank.
func Lost(rank int) { lost.Do(func() { write(Epitaph{Lost: rank}) }) }

func write(e Epitaph) bool {
	var name, path string
	if _, err := fmt.Sscan(env.ExitReport.Get(), &e.Rank, &name, &path); err != nil {
		return false
	}
	// In another PID namespace the path can name any file at all.
	if target, _ := os.Readlink(path); !strings.HasPrefix(target, "/memfd:"+name+" ") {
		return false
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false
	}
	err = json.NewEncoder(file).Encode(e) // one write, so ranks do not cut into each other
	return file.Close() == nil && err == nil
}

// A Book collects the epitaphs of one node's ranks.
type Book struct{ file *os.File }

// NewBook returns an empty book.
func NewBook() (*Book, error) {
	name := "lockstep-epitaphs-v1-" + rand.Text()
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return &Book{os.NewFile(uintptr(fd), name)}, nil
}

// Variable returns the entry of the environment that lets rank write to b: the rank,
// the name of the memfd, which carries the format's version, and its path.
func (b *Book) Variable(rank int) string {
	return env.ExitReport.Entry(fmt.Sprintf("%d %s /proc/%d/fd/%d", rank, b.file.Name(), os.Getpid(), b.file.Fd()))
}

// Read returns what rank has said so far.
func (b *Book) Read(rank int) Epitaph {
	all := Epitaph{Rank: rank, Lost: -1}
	for entries := json.NewDecoder(io.NewSectionReader(b.file, 0, bookLimit)); ; {
		var e Epitaph
		switch {
		case entries.Decode(&e) != nil:
			return all
		case e.Rank != rank:
		case e.Lost < 0:
			all.Text = e.Text
		case all.Lost < 0:
			all.Lost = e.Lost
		}
	}
}

// Close frees the book.
func (b *Book) Close() error { return b.file.Close() }
