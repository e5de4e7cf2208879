package disttest

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNarrow(t *testing.T) {
	for _, c := range [][3]string{
		{"", "TestA", "^TestA$"},
		{"A", "TestA/x.y", `^TestA$/^x\.y$`},
		{"A/red", "TestA", "^TestA$/red"},
		{"A/two words/(a|b)/[/]", "TestA/two_words", "^TestA$/^two_words$/(a|b)/[/]"},
		{"B/x|A/y|Test/z", "TestA", "^TestA$/y|^TestA$/z"},
		{"A/y|A", "TestA", "^TestA$"},
		{`A/a\|b`, "TestA", `^TestA$/a\|b`},
	} {
		require.Equal(t, c[2], narrow(c[0], c[1]), c[0])
	}
}

func FuzzNarrow(f *testing.F) {
	f.Add("A/(b|c)|[/", "TestA/b|(")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		name = spell(name)
		levels := strings.Split(name, "/")
		parts := splitPattern(narrow(pattern, name))[0]
		require.GreaterOrEqual(t, len(parts), len(levels))
		for i, level := range levels {
			require.Equal(t, "^"+regexp.QuoteMeta(level)+"$", parts[i])
		}
	})
}

func TestRanksOnGPUs(t *testing.T) {
	for _, c := range []struct {
		wanted, gpus, ranks int
		skips               bool
	}{{0, 8, 4, false}, {0, 2, 2, false}, {6, 8, 6, false}, {3, 2, 3, true}, {0, 0, 1, true}} {
		ranks, skip := onGPUs(c.wanted, c.gpus)
		require.Equal(t, c.ranks, ranks)
		require.Equal(t, c.skips, skip != "")
	}
}

func TestMergeProfiles(t *testing.T) {
	for mode, want := range map[string]string{"set": "1", "atomic": "2"} {
		head := "mode: " + mode + "\n"
		merged, err := mergeProfiles([]string{head + "a b.go:1.1,2.2 1 1\nc.go:1.1,2.2 3 0\n", "", head + "a b.go:1.1,2.2 1 1\nc.go:1.1,2.2 3 1\n"})
		require.NoError(t, err)
		require.Equal(t, head+"a b.go:1.1,2.2 1 "+want+"\nc.go:1.1,2.2 3 1\n", merged)
	}
	for _, bad := range []string{"mode: set\n\n", "mode: set\n7", "mode: set\na x", "a 1 1"} {
		_, err := mergeProfiles([]string{bad})
		require.Error(t, err, bad)
	}
}

func TestUsersTransportsAreKept(t *testing.T) {
	t.Setenv("UCX_TLS", "rc")
	require.Empty(t, libraryDefaults("ucc"))
	t.Setenv("UCX_TLS", "")
	require.Empty(t, libraryDefaults("gloo"))
}
