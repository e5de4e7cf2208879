package status

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const worldID = 7

// answerOf returns the survey of a rank that has entered so many of the world's collectives.
func answerOf(rank int, state State, entered uint64, waits ...Wait) *Survey {
	a := Answer{Rank: rank, Presence: Answered, Host: "node1", PID: 100 + rank, Entered: map[uint64]uint64{worldID: entered}, Waits: waits}
	return &Survey{Ranks: []Answer{a}, States: []State{state}, Members: map[uint64][]Run{worldID: {{0, 1, 8}}}}
}

// stuckSurvey has a rank in each state, in a job of 8.
func stuckSurvey() *Survey {
	at := func(line int) []Frame { return []Frame{{"main.train", "/src/train.go", line}} }
	reducing := State{
		Calls:      []Call{{Name: "AllReduce(float32×4, Sum)", Group: "world", Number: 9, Site: "train.go:52"}},
		Goroutines: []Goroutine{{Count: 1, Main: true, Frames: at(52)}, {Count: 2, Frames: at(80)}},
	}
	all := new(Survey)
	for rank := range 3 {
		all.add(answerOf(rank, reducing, 9, Wait{Group: worldID, Waited: time.Duration(70+rank) * time.Second, Collective: true}))
	}
	last := []Call{{Name: "Barrier()", Group: "world", Number: 8}}
	all.add(answerOf(3, State{Last: last, Goroutines: []Goroutine{{Count: 1, Main: true, In: "a channel receive", Frames: at(31)}}}, 8))
	receiving := State{Calls: []Call{{Name: "Recv(int8×1, source 0)", Group: "[3, 4]", Site: "train.go:40"}}, Last: last}
	all.add(answerOf(4, receiving, 8, Wait{Group: 1, Waited: 250 * time.Millisecond, Peers: []int{3}}))
	all.add(absent(5, "node2", Silent))
	all.add(absent(6, "node2", Ended))
	return all
}

func TestReport(t *testing.T) {
	report := newReport(stuckSurvey(), 8, time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC))
	require.Equal(t, `job of 8 ranks, at 15:04:05
rank 3 (node1, pid 103): late, in no call
    last call: #8 Barrier() on group "world"
    main goroutine in a channel receive at train.go:31 (main.train)
rank 5 (node2): late, no answer (frozen, or cut off by the network)
rank 4 (node1, pid 104): late, waiting 250ms in Recv(int8×1, source 0) on group [3, 4] at train.go:40, for rank 3
    last call: #8 Barrier() on group "world"
rank 6 (node2): ended or finalized
ranks 0-2 (node1): waiting 1m10s to 1m12s in #9 AllReduce(float32×4, Sum) on group "world" at train.go:52, for ranks 3-5
rank 7: not known (not yet in Init, or not connected to the ranks on this host)
`, report.String())

	version1, err := os.ReadFile("testdata/report-1.json")
	require.NoError(t, err)
	require.JSONEq(t, string(version1), keyOf(report))
}

func TestRunsHoldTheirRanks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		ranks := random.Perm(100)[:random.IntN(100)]
		var got []int
		for _, run := range runsOf(ranks) {
			require.True(t, run.valid())
			for i := range run.Count {
				got = append(got, run.First+i*run.Step)
			}
		}
		require.Equal(t, slices.Sorted(slices.Values(ranks)), got)
	}
	require.Nil(t, runsOf(random.Perm(10000)[:1000]))
}

func FuzzSurvey(f *testing.F) {
	f.Add([]byte(keyOf(stuckSurvey())))
	f.Add([]byte(`{"Ranks":[{"Rank":0,"Presence":3,"State":1}],"States":[{}]}`))
	f.Add([]byte(`{"Ranks":[{"Rank":1,"Presence":1,"Waits":[{"Waited":1,"Peers":[-1]}]}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		all := new(Survey)
		_ = readSurveys(bytes.NewReader(text), all.add) // what came before an error counts
		report := newReport(all, 0, time.Time{})
		require.NotEmpty(t, report.String())
		_, err := json.Marshal(report)
		require.NoError(t, err)
	})
}
