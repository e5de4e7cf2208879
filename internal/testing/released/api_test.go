package released

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	record = flag.String("record", "", "store the module's API as the release of this `name`")
	root   = flag.String("root", "../../..", "the `folder` of the module")
)

func everyName(string) bool { return true }

// broken returns the released facts that are not true of m.
func broken(released []string, m module) []string {
	// A new alias must not change what a released type is called.
	wasReleased := func(name string) bool {
		return slices.ContainsFunc(released, func(fact string) bool { return strings.HasPrefix(fact, name+" ") })
	}
	current := describe(m, wasReleased)
	return slices.DeleteFunc(slices.Clone(released), func(fact string) bool { return slices.Contains(current, fact) })
}

func readLines(t *testing.T, path string) []string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func TestReleasedAPI(t *testing.T) {
	m := load(t, *root)
	if *record != "" {
		path := filepath.Join("testdata", "api", *record+".txt")
		require.NoFileExists(t, path, "a release is recorded once; choose another name")
		text := strings.Join(describe(m, everyName), "\n") + "\n"
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	releases, err := filepath.Glob("testdata/api/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, releases)
	for _, path := range releases {
		if facts := broken(readLines(t, path), m); len(facts) > 0 {
			t.Errorf("programs rely on these lines of %s, which are no longer true; restore them, and add a new name instead:\n%s", path, strings.Join(facts, "\n"))
		}
	}
}

// sample is a module with the kinds of declaration that this one has.
var sample = map[string]string{
	"go.mod": "module sample\ngo 1.26\n",
	"internal/inner/inner.go": `package inner
type Buffer struct{ size int }
func (Buffer) Len() int { return 0 }
type cause struct{ Rank int }
type Late struct{ cause; Missing []int }
type Number interface{ ~int | ~float32 }
type Settings struct{ Name string }
const Sum = 1
`,
	"api/api.go": `package api
import "sample/internal/inner"
type Buffer = inner.Buffer
type TimeoutError = inner.Late
type Option func(*settings) error
type settings struct{ names []string }
type Closer interface{ Close() error }
const Sum = inner.Sum
var Default Buffer
func Send(buf Buffer, peers ...int) {}
func Slice[T inner.Number]([]T) {}
func Barrier() {}
`,
}

// loadSample applies pairs of old and new text to the sample's files and their names.
func loadSample(t *testing.T, edits ...string) module {
	t.Helper()
	dir, edit, changed := t.TempDir(), strings.NewReplacer(edits...), false
	for name, text := range sample {
		path := filepath.Join(dir, edit.Replace(name))
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(edit.Replace(text)), 0o600))
		changed = changed || edit.Replace(text) != text
	}
	require.Equal(t, len(edits) > 0, changed)
	return load(t, dir)
}

func TestBreaksAreCaught(t *testing.T) {
	released := describe(loadSample(t), everyName)
	for name, c := range map[string]struct{ old, new, want string }{
		"removed function":   {"func Barrier() {}", "", "api.Barrier func()"},
		"changed signature":  {"...int", "[]int", "api.Send func(api.Buffer, ...int)"},
		"changed variable":   {"Default Buffer", "Default *Buffer", "api.Default var api.Buffer"},
		"changed constant":   {"Sum = 1", "Sum = 2", "api.Sum const untyped int = 1"},
		"aliased method":     {"Len() int", "Len() int64", "api.Buffer method Len func() int"},
		"aliased receiver":   {"(Buffer) Len", "(*Buffer) Len", "api.Buffer method Len func() int"},
		"aliased field":      {"Missing []int", "Missing []int32", "api.TimeoutError field Missing []int"},
		"promoted field":     {"Rank int", "Peer int", "api.TimeoutError field Rank int"},
		"not comparable":     {"size int", "sizes []int", "api.Buffer is comparable"},
		"larger interface":   {"Close() error", "Close() error; Flush()", "api.Closer type interface{Close func() error}"},
		"sealed interface":   {"Close() error", "Close() error; flush()", "api.Closer type interface{Close func() error}"},
		"smaller constraint": {"~float32", "float32", "api.Slice func[interface{~float32 | ~int}]([]T0)"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Contains(t, broken(released, loadSample(t, c.old, c.new)), c.want)
		})
	}
}

func TestCompatibleChangesPass(t *testing.T) {
	released := describe(loadSample(t), everyName)
	for name, edits := range map[string][]string{
		"moved package":      {"internal/inner", "internal/lower/inner"},
		"renamed type":       {"Late", "Timeout"},
		"renamed parameter":  {"buf Buffer", "data Buffer"},
		"other hidden type":  {"*settings", "*inner.Settings"},
		"unexported field":   {"size int", "size, stream int"},
		"exported field":     {"Missing []int", "Missing []int; Call string"},
		"new alias and func": {"func Barrier", "type Array = inner.Buffer\nfunc Gather() {}\nfunc Barrier"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Empty(t, broken(released, loadSample(t, edits...)))
		})
	}
}
