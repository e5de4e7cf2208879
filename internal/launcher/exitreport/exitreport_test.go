package exitreport

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const variable = "LOCKSTEP_EPITAPH" // released copies of distrun set it

func TestCollector(t *testing.T) {
	reports, err := NewCollector()
	require.NoError(t, err)
	become := func(rank int) { t.Setenv(variable, strings.TrimPrefix(reports.Variable(rank), variable+"=")) }
	become(3)
	require.True(t, write(Report{Lost: 0}))
	require.True(t, write(Report{Lost: 1}))
	require.True(t, Write("two\nlines"))
	become(0)
	require.True(t, Write(strings.Repeat("x", 2*textLimit)))
	require.Equal(t, Report{Rank: 3, Text: "two\nlines", Lost: 0}, reports.Read(3))
	require.Equal(t, Report{Rank: 0, Text: strings.Repeat("x", textLimit), Lost: -1}, reports.Read(0))
	require.Equal(t, Report{Rank: 1, Lost: -1}, reports.Read(1))
	require.NoError(t, reports.Close())
	require.False(t, Write("too late"))
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "precious")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	for _, value := range []string{"", "x", "0 name " + path} {
		t.Setenv(variable, value)
		require.False(t, Write("text"))
	}
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Empty(t, text)
}
