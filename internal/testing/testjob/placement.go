package testjob

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// On returns job with rank r on host placement[r]. Without a placement the ranks
// fill the hosts in even blocks.
func (job Job) On(hosts *Hosts, placement ...int) Job {
	job.Hosts, job.Placement = hosts, placement
	return job
}

// placement returns each rank's host.
func (job Job) placement(t testing.TB) []int {
	t.Helper()
	if job.Placement != nil {
		if len(job.Placement) != job.Ranks || job.Hosts == nil {
			t.Fatalf("the placement %v needs hosts, and one entry for each of %d ranks", job.Placement, job.Ranks)
		}
		return job.Placement
	}
	hosts := make([]int, max(job.Ranks, 1))
	if job.Hosts != nil {
		for rank := range hosts {
			hosts[rank] = rank * job.Hosts.count / len(hosts)
		}
	}
	return hosts
}

// hostFile writes a file with each rank's host on a line.
func hostFile(t testing.TB, placement []int) string {
	t.Helper()
	var lines []byte
	for _, host := range placement {
		lines = fmt.Appendln(lines, HostName(host))
	}
	path := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(path, lines, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// hydraHosts returns a list such as "node1:3,node2:1". Hydra goes round it, and
// takes a host that it names twice for two nodes, so not every placement has one.
func hydraHosts(t testing.TB, placement []int) string {
	t.Helper()
	var entries []string
	var round []int
	for rest := placement; len(rest) > 0 && !slices.Contains(round, rest[0]); {
		n := 1
		for n < len(rest) && rest[n] == rest[0] {
			n++
		}
		entries = append(entries, fmt.Sprint(HostName(rest[0]), ":", n))
		round, rest = append(round, rest[:n]...), rest[n:]
	}
	for rank, host := range placement {
		if host != round[rank%len(round)] {
			t.Fatalf("Hydra cannot place ranks as %v", placement)
		}
	}
	return strings.Join(entries, ",")
}
