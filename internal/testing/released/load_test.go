package released

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A module is the public packages of a Go module, as the compiler sees them.
type module struct {
	path   string
	public []*types.Package
}

func goList(t *testing.T, dir string, args ...string) []string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	out, err := cmd.Output()
	require.NoError(t, err, complaints.String())
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// load compiles the module in dir, and reads the compiler's export data.
func load(t *testing.T, dir string) module {
	t.Helper()
	libraries := goList(t, dir, "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./...")
	paths := slices.DeleteFunc(libraries, isInternal)
	files := goList(t, dir, append([]string{"-export", "-f", "{{.Export}}"}, paths...)...)
	require.Len(t, files, len(paths))
	reader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(files[slices.Index(paths, path)])
	})
	m := module{path: goList(t, dir, "-m")[0]}
	for _, path := range paths {
		pkg, err := reader.Import(path)
		require.NoError(t, err)
		m.public = append(m.public, pkg)
	}
	return m
}
