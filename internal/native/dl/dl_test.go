package dl_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/native/dl"
)

func TestOpenFindClose(t *testing.T) {
	source, path := filepath.Join(t.TempDir(), "answer.c"), filepath.Join(t.TempDir(), "libanswer.so")
	require.NoError(t, os.WriteFile(source, []byte("int dl_test_answer = 42;\n"), 0o600))
	out, err := exec.CommandContext(t.Context(), "cc", "-shared", "-fPIC", "-o", path, source).CombinedOutput()
	require.NoError(t, err, "%s", out)

	lib, err := dl.Open(path)
	require.NoError(t, err)
	require.NotZero(t, lib.Symbol("dl_test_answer"))
	require.Zero(t, lib.Symbol("dl_test_question"))
	require.Equal(t, path, lib.FileOf("dl_test_answer"))
	require.Empty(t, lib.FileOf("dl_test_question"))

	var process dl.Library
	require.Equal(t, lib.Symbol("dl_test_answer"), process.Symbol("dl_test_answer"))
	require.NoError(t, lib.Close())
	require.Zero(t, process.Symbol("dl_test_answer"), "the library is still loaded")
}

func TestMissingLibraryIsNamed(t *testing.T) {
	_, err := dl.Open("libno-such-library.so.1")
	require.ErrorContains(t, err, "libno-such-library.so.1")
}

func ExampleOpen() {
	lib, err := dl.Open("libm.so.6")
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(lib.Symbol("cos") != 0, lib.Close())
	// Output: true <nil>
}
