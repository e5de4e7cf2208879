package launcher

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzRelay deals the pieces of a text to two ranks in turn. Each rank's lines must come out as they were.
func FuzzRelay(f *testing.F) {
	f.Add("one|two|\n\nth|\r\nfour\n|ree||\n|open")
	f.Fuzz(func(t *testing.T, text string) {
		var out bytes.Buffer
		to := newSinks(Job{Stdout: &out, Stderr: io.Discard})[0]
		relays := []*relay{{to: to, tag: "0 "}, {to: to, tag: "1 "}}
		var sent, got [2]string
		for i, piece := range strings.Split(text, "|") {
			sent[i%2] += piece
			require.True(t, relays[i%2].pass([]byte(piece)))
		}
		for i, r := range relays {
			to.write(r, r.held)
			if sent[i] != "" && !strings.HasSuffix(sent[i], "\n") {
				sent[i] += "\n"
			}
		}
		require.NoError(t, to.close(false))
		for line := range strings.Lines(out.String()) {
			got[line[0]-'0'] += line[2:]
		}
		require.Equal(t, sent, got)
	})
}

func TestEndlessLineIsNotHeldOrMixed(t *testing.T) {
	var out bytes.Buffer
	to := newSinks(Job{Stdout: &out, Stderr: io.Discard})[0]
	long, other := &relay{to: to, tag: "a:"}, &relay{to: to, tag: "b:"}
	line := strings.Repeat("x", lineLimit)
	long.pass([]byte(line))
	long.pass([]byte("y"))
	other.pass([]byte("hello\n"))
	long.pass([]byte("z\n"))
	require.True(t, out.String() == fmt.Sprintf("a:%sy\nb:hello\na:z\n", line))
}
