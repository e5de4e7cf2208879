package results

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const sample = "testdata/version1.json"

func readSample(t testing.TB) string {
	text, err := os.ReadFile(sample)
	require.NoError(t, err)
	return string(text)
}

// Saved runs must stay readable, so the sample never changes.
func TestVersion1(t *testing.T) {
	r, err := Read(sample)
	require.NoError(t, err)
	require.Equal(t, "api dist, backend shm, ranks 2, nodes 1", r.String())
	require.Equal(t, Place{"vm", "0-1", "cpu"}, r.Ranks[1])
	require.Len(t, r.Rows, 7)
	require.Equal(t, Row{
		Series: Series{"allreduce", "float", "sum", "-1", 1}, Size: 8, Count: 2, Calls: 20, Lap: 1,
		Time: 38.175, Median: 0.18100000000000002, P99: 89.708, AlgBW: 0.00020956123117223317, BusBW: 0.00020956123117223317, Extra: 14336000,
	}, r.Rows[0])
}

func TestAsEditorsSaveIt(t *testing.T) {
	text := readSample(t)
	want, err := Parse([]byte(text))
	require.NoError(t, err)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, saved := range []string{"\ufeff" + text, wide, strings.ReplaceAll(text, "\n", "\r\n"), strings.Replace(text, "{", `{"later": [1],`, 1)} {
		got, err := Parse([]byte(saved))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestWhatIsNoRun(t *testing.T) {
	text := readSample(t)
	for bad, want := range map[string]string{
		"":                           "not a run",
		"version,api\n1,dist\n":      "as mpibench -json saves it",
		text[:len(text)/2]:           "unexpected end",
		"{}":                         "no version",
		`{"version": 2, "rows": {}}`: "use a newer one",
		`{"version": 1}`:             "no rows",
		strings.Replace(text, `"time_us": 38.175`, `"time_us": null`, 1): "row 1",
	} {
		_, err := Parse([]byte(bad))
		require.ErrorContains(t, err, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(readSample(f)))
	f.Add([]byte(`{"version":1,"rows":[{"benchmark":"barrier","time_us":1}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := Parse(text)
		if err != nil {
			return
		}
		require.Positive(t, r.Rows[0].Time)
		saved, err := r.JSON()
		require.NoError(t, err)
		again, err := Parse(saved)
		require.NoError(t, err)
		require.Equal(t, r, again)
	})
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"8", "4k", "64M", "1GiB", "1.5 kb", "1e9", strings.Repeat("9", 400)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil {
			return
		}
		require.Positive(t, size)
		for _, written := range []string{strconv.Itoa(size), FormatSize(size)} {
			again, err := ParseSize(written)
			require.NoError(t, err)
			require.Equal(t, size, again)
		}
	})
}
