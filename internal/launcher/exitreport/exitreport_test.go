package exitreport

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const variable = "LOCKSTEP_EPITAPH" // released copies of distrun set it

func TestBook(t *testing.T) {
	book, err := NewBook()
	require.NoError(t, err)
	become := func(rank int) { t.Setenv(variable, strings.TrimPrefix(book.Variable(rank), variable+"=")) }
	become(3)
	require.True(t, write(Epitaph{Lost: 0}))
	require.True(t, write(Epitaph{Lost: 1}))
	require.True(t, Leave("two\nlines"))
	become(0)
	require.True(t, Leave(strings.Repeat("x", 2*textLimit)))
	require.Equal(t, Epitaph{Rank: 3, Text: "two\nlines", Lost: 0}, book.Read(3))
	require.Equal(t, Epitaph{Rank: 0, Text: strings.Repeat("x", textLimit), Lost: -1}, book.Read(0))
	require.Equal(t, Epitaph{Rank: 1, Lost: -1}, book.Read(1))
	require.NoError(t, book.Close())
	require.False(t, Leave("too late"))
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "precious")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	for _, value := range []string{"", "x", "0 name " + path} {
		t.Setenv(variable, value)
		require.False(t, Leave("text"))
	}
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Empty(t, text)
}
