package elastic

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

var programs string // the folder of built

func TestMain(m *testing.M) {
	var err error
	if programs, err = os.MkdirTemp("", "elastic"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(programs) //nolint:errcheck // it is temporary
	m.Run()
}

var build = sync.OnceValue(func() error {
	out, err := exec.Command("go", "build", "-o", programs, "../../cmd/distrun", "../../internal/testing/elasticjob").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
})

// built returns the command line of distrun or elasticjob.
func built(t testing.TB, name, format string, args ...any) []string {
	require.NoError(t, build())
	return append([]string{filepath.Join(programs, name)}, strings.Fields(fmt.Sprintf(format, args...))...)
}

// matches returns the first group of each match of pattern.
func matches(text, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
