package cluster_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// recordedHostlists maps lists to their expansions, or to ERROR. They come from
// "scontrol show hostnames" of Slurm 22.05, except the last five: that version accepts
// three of those though they are malformed, and has no text after a last bracket.
func recordedHostlists(t testing.TB) map[string]string {
	text, err := os.ReadFile("testdata/hostlists.tsv")
	require.NoError(t, err)
	lists := map[string]string{}
	for line := range strings.Lines(string(text)) {
		expr, want, _ := strings.Cut(strings.TrimSpace(line), "\t")
		lists[expr] = want
	}
	require.NotEmpty(t, lists)
	return lists
}

func TestHostlists(t *testing.T) {
	lists := recordedHostlists(t)
	lists[" a b,,c[1-2]\r\n"] = "a,b,c1,c2"
	lists["[1-2]"] = "1,2"
	lists["n[9223372036854775807]"] = "n9223372036854775807"
	for _, bad := range []string{"", " ,", "n[[1]]", "n[1, 2]", "n[+1]", `"n1"`, "(null)", "a;b", "n[18446744073709551615]", strings.Repeat("n", 256)} {
		lists[bad] = "ERROR"
	}
	for expr, want := range lists {
		hosts, err := cluster.ExpandHostlist(expr)
		if want == "ERROR" {
			require.ErrorContains(t, err, "bad host list", expr)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, strings.Split(want, ","), hosts, expr)
	}
}

func TestHostlistLimits(t *testing.T) {
	hosts, err := cluster.ExpandHostlist("r[1-16]n[0-65535]")
	require.NoError(t, err)
	require.Len(t, hosts, 1<<20)
	require.Equal(t, "r16n65535", hosts[len(hosts)-1])

	for _, expr := range []string{"r[1-16]n[0-65535],x", "r[1-17]n[0-65535]", "n[0-65536]", "n[1-99999999999]", strings.Repeat("[0-65535]", 8)} {
		allocations := testjob.Allocations(1, func() { _, err = cluster.ExpandHostlist(expr) })
		require.ErrorContains(t, err, "more than")
		require.Less(t, allocations, 100, "%s was expanded before it was refused", expr)
	}
}

func FuzzExpandHostlist(f *testing.F) {
	for expr := range recordedHostlists(f) {
		f.Add(expr)
	}
	f.Fuzz(func(t *testing.T, expr string) {
		hosts, err := cluster.ExpandHostlist(expr)
		if err != nil {
			return
		}
		require.NotEmpty(t, hosts)
		require.LessOrEqual(t, len(hosts), 1<<20)
		require.Equal(t, cap(hosts), len(hosts), "the count that is held against the limit")
		hosts = hosts[:min(len(hosts), 100)]
		again, err := cluster.ExpandHostlist(strings.Join(hosts, ","))
		require.NoError(t, err)
		require.Equal(t, hosts, again)
	})
}
