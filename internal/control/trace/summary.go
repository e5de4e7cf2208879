package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// The others' waiting in a collective is charged to the member that came last. On one
// host that is the one with the latest start. Between hosts the clocks differ, so it is
// the one that spent the least time in the call, since all leave it together.

type callID struct{ group, seq uint64 }

// A meeting is one collective, as far as its members' parts have been read.
type meeting struct {
	members           int
	host              string // "" if there are several
	starts, durations int64  // sums
	latest, shortest  arrival
	troubled          []int // the ranks on which it did not succeed
}

type arrival struct {
	rank int
	time int64
}

// An account is a rank's line of the summary.
type account struct {
	rank            int
	calls, last     int
	inCalls, waited time.Duration
}

type summary struct {
	hosts    map[int]string
	meetings map[callID]*meeting
	accounts map[int]*account
	damaged  []*damage
	full     bool
}

func newSummary(heads []head) summary {
	s := summary{hosts: map[int]string{}, meetings: map[callID]*meeting{}, accounts: map[int]*account{}}
	for _, h := range heads {
		s.hosts[h.Rank], s.accounts[h.Rank] = h.Host, &account{rank: h.Rank}
	}
	return s
}

func (s *summary) add(c *call) {
	duration, a := c.end-c.start, s.accounts[c.rank]
	a.calls++
	a.inCalls += time.Duration(duration)
	if c.seq == 0 {
		return
	}
	id := callID{c.group, c.seq}
	m := s.meetings[id]
	if m == nil {
		m = &meeting{host: s.hosts[c.rank], latest: arrival{c.rank, c.start}, shortest: arrival{c.rank, duration}}
		s.meetings[id] = m
	}
	m.members, m.starts, m.durations = m.members+1, m.starts+c.start, m.durations+duration
	if m.host != s.hosts[c.rank] {
		m.host = ""
	}
	if c.start > m.latest.time {
		m.latest = arrival{c.rank, c.start}
	}
	if duration < m.shortest.time {
		m.shortest = arrival{c.rank, duration}
	}
	if c.outcome != "" {
		m.troubled = append(m.troubled, c.rank)
	}
}

// charge puts the waiting in a collective on the account of those who caused it.
func (s *summary) charge(id callID, m *meeting, group *record) {
	culprits, n := []int{m.shortest.rank}, int64(m.members)
	waited := m.durations - n*m.shortest.time
	if m.host != "" {
		culprits, waited = []int{m.latest.rank}, min(n*m.latest.time-m.starts, m.durations)
	}
	var unknown []int // they may have made the call, on a line that is damaged
	for _, d := range s.damaged {
		if m.members < group.Size && d.mayHide(id) {
			unknown = append(unknown, d.rank)
		}
	}
	if len(m.troubled) == m.members && m.members < group.Size {
		slices.Sort(m.troubled)
		waited, culprits = m.durations, slices.DeleteFunc(slices.Clone(group.Ranks), func(rank int) bool {
			_, came := slices.BinarySearch(m.troubled, rank)
			return came || s.accounts[rank] == nil || slices.Contains(unknown, rank)
		})
	} else if m.members < 2 || unknown != nil {
		return
	}
	for _, rank := range culprits {
		s.accounts[rank].last++
		s.accounts[rank].waited += time.Duration(waited)
	}
}

func (m *merger) writeSummary(out io.Writer) error {
	s := &m.summary
	for id, meeting := range s.meetings {
		s.charge(id, meeting, m.groups[id.group])
	}
	accounts := slices.SortedFunc(maps.Values(s.accounts), func(a, b *account) int {
		return cmp.Or(cmp.Compare(b.waited, a.waited), a.rank-b.rank)
	})
	brief := func(d time.Duration) time.Duration { return d.Round(time.Microsecond) }

	text := fmt.Appendf(nil, "Lockstep trace, format %d: %d ranks, %v\n", version, m.heads[0].Size, brief(time.Duration(m.end)))
	if worst := accounts[0]; worst.waited > 0 {
		text = fmt.Appendf(text, "The others waited most for rank %d (%s): %v in all.\n", worst.rank, s.hosts[worst.rank], brief(worst.waited))
	}
	var missing []int
	for rank := range m.heads[0].Size {
		if s.accounts[rank] == nil {
			missing = append(missing, rank)
		}
	}
	if missing != nil {
		text = fmt.Appendf(text, "Nothing is here from %s. Copy %s/ from the other hosts, and run disttrace.\n", control.NameRanks(missing), partsDir)
	}
	for _, d := range s.damaged {
		text = fmt.Appendln(text, d.warning())
	}
	if s.full {
		text = fmt.Appendf(text, "Only the first %d calls of a rank were recorded.\n", maxCalls)
	}
	text = append(text, "\nrank\thost\tothers waited\tcame last\tcalls\tin calls\n"...)
	for _, a := range accounts {
		text = fmt.Appendf(text, "%d\t%s\t%v\t%d\t%d\t%v\n", a.rank, s.hosts[a.rank], brief(a.waited), a.last, a.calls, brief(a.inCalls))
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := table.Write(text)
	return errors.Join(err, table.Flush())
}
