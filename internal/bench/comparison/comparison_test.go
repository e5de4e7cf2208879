package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func parsed(t *testing.T, args string) options {
	o, err := parseOptions(strings.Fields(args))
	require.NoError(t, err)
	return o
}

func TestOptions(t *testing.T) {
	o := parsed(t, "-p11 -a mpi 4 8 -sizes 1M,8")
	require.Equal(t, []int{11, 8, 1 << 20}, append([]int{o.rounds}, o.sizes...))
	require.Equal(t, []string{"4", "8"}, o.shapes)
	require.Equal(t, without(collectives, "tagged"), o.collectives)
	for args, want := range map[string]string{
		"0": "no count of ranks", "-p 0": "must be positive", "-hosts 2": "no placement", "-a c": "use dist or mpi",
		"-c sort": "not one of allreduce", "-peers nccl": "not one of openmpi4", "-by mode": "use mean", "-sizes x": "no size",
		"-hosts 1x4": "no placement", "-hosts 255x1": "no placement", "-rate 400": "add -hosts", "-backends tcp": "add -hosts",
		"-hosts -backends shm": "not one of mpi", "-hosts -a mpi -backends tcp": "no backends", "-hosts -rate -1": "must be positive",
		"-sweep -sizes 8": "a least and a greatest", "-sweep -c barrier": "calls that have a size",
		"-a mpi -c shared": "for dist on one host", "-plot a.gif": ".svg or .png", "-table /no/such/file": "could not be written",
	} {
		_, err := parseOptions(strings.Fields(args))
		require.ErrorContains(t, err, want, args)
	}
}

// invented returns a comparison of two libraries, with more ranks than CPUs.
func invented(t *testing.T, args string) (c *comparison, l *layout, give func(p *peer, at workload, micros ...float64)) {
	o := parsed(t, args+" "+strconv.Itoa(runtime.NumCPU()+1))
	c = &comparison{options: o, layouts: o.layouts(), peers: []*peer{
		{name: "ours", title: "Ours"}, {name: "a", title: "A", library: &library{openMPI: true}}, {name: "b", title: "B", library: &library{}},
	}}
	return c, c.layouts[0], func(p *peer, at workload, micros ...float64) {
		for round, x := range micros {
			l.record(p, at, round, x)
		}
	}
}

func TestReport(t *testing.T) {
	c, _, give := invented(t, "-p 3 -c allreduce -sizes 8,1k,1M")
	ours, a, b := c.peers[0], c.peers[1], c.peers[2]
	small, middle, large := workload{"allreduce", "", 8}, workload{"allreduce", "", 1 << 10}, workload{"allreduce", "", 1 << 20}
	// The ratios are 2, 0.5 and 3. That of the medians would be 2.5.
	give(ours, small, 1, 10, 2)
	give(a, small, 2, 5, 6)
	give(a, small.as(separate), 9, 1, 9) // lucky in one round
	give(ours, middle, 10, 10, 10)
	give(a, middle, 90, 90, 90)
	give(b, middle.as(separate), 40)
	give(ours, large, 1234, 1234, 1234)
	give(a, large, 1234, 1234, 1234)
	for _, line := range []string{
		"| All-reduce | 2.00 | 1.00 | 1 MiB |",
		"| All-reduce | 8 B | **2.00** | 0.50–3.00 | 1.00 | 2.00 | A |",
		"| All-reduce | 1 KiB | **4.00** | 4.00–4.00 (1 of 3 rounds) | 10.0 | 40.0 | B |",
		"| All-reduce | 1 MiB | **1.00** | 1.00–1.00 | 1,230 | 1,230 | A |",
	} {
		require.Contains(t, c.report(), line)
	}
	require.NotContains(t, c.report(), "Broadcast")

	c.table = filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(c.table, []byte("# Title\n"), 0o600))
	require.NoError(t, c.saveTable())
	require.NoError(t, c.saveTable())
	page, err := os.ReadFile(c.table)
	require.NoError(t, err)
	require.Equal(t, "# Title\n\n<!-- scripts/compare -->\n"+c.report()+"<!-- end of scripts/compare -->\n", string(page))
}

func TestTimeLimit(t *testing.T) {
	c, l, give := invented(t, "-c broadcast -sizes 8,16,32,64 -limit 1s")
	a, b, workloads := c.peers[1], c.peers[2], l.workloads("broadcast", "", 0)
	give(a, workloads[0], 10)
	give(b, workloads[0], 15)
	give(a, workloads[1], 10)
	give(b, workloads[1], 25)
	require.Equal(t, workloads, c.workloadsFor(a, l))
	require.Equal(t, []workload{workloads[2], workloads[3], workloads[0]}, c.workloadsFor(b, l), "new sizes come first, and hopeless ones not again")

	script := filepath.Join(t.TempDir(), "mpirun")
	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\necho ready $2; echo time broadcast:32 7 8 9; exec sleep 100\n"), 0o700))
	start := time.Now()
	times, err := c.underMPI(b, &library{mpirun: script}).run(t.Context(), l, workloads[2:])
	require.NoError(t, err)
	require.Less(t, time.Since(start), time.Minute)
	require.Equal(t, map[workload]float64{workloads[2]: 7}, times)
	require.Equal(t, map[entry]bool{{b, workloads[3]}: true}, l.timedOut)

	_, err = c.underMPI(b, &library{mpirun: "true"}).run(t.Context(), l, workloads)
	require.ErrorContains(t, err, "it gave 0 of 4 times", "a job that ends early was not cut off")

	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\necho ready 1; echo time broadcast:32 7 8 9\n"), 0o700))
	_, err = c.underMPI(b, &library{mpirun: script}).run(t.Context(), l, workloads[2:3])
	require.ErrorContains(t, err, "built for another MPI")
}

// The peers check their own results, so this shows that each makes the right calls.
func TestRealPeers(t *testing.T) {
	t.Chdir("../../..")
	if _, err := os.Stat(filepath.Join(os.Getenv("LOCKSTEP_TEST_TORCH"), "bin/python")); err != nil || os.Getenv("LOCKSTEP_TEST_TORCH") == "" {
		testjob.Unavailable(t, "LOCKSTEP_TEST_TORCH names no prefix with PyTorch")
	}
	if _, _, err := findPython(t.Context(), "mpi4py", "/usr/bin/python3"); err != nil {
		testjob.Unavailable(t, "Debian's python3-mpi4py is not installed")
	}
	page := filepath.Join(t.TempDir(), "page")
	run := func(args string) string {
		require.NoError(t, compare(t.Context(), parsed(t, "-p 1 -t 1ms -table "+page+".md -plot "+page+".svg "+args)))
		text, err := os.ReadFile(page + ".md")
		require.NoError(t, err)
		return string(text)
	}
	report := run("-c " + strings.Join(collectives, ",") + ",pieces,nocgo -peers openmpi4,limit,mpi4py,gloo -sizes 8,5k,1M 3")
	for name, title := range titles {
		baselines := []string{"Open MPI", "mpi4py", "PyTorch"}
		if name == "scan" || name == "tagged" { // these are compared with C alone
			baselines = baselines[:1]
		}
		for _, baseline := range baselines {
			require.Regexp(t, `\| `+title+`[^|]* \| (5 KiB|–) \|( [\d.,*–]+ \|){4} `+baseline, report)
		}
	}
	require.Regexp(t, `1,000 buffers.* \| \d+\.\d\d \|`, report)
	require.Regexp(t, `without cgo.* \| \d+\.\d\d \|`, report)
	require.Regexp(t, `\| 1 MiB \|( [\d.,*–]+ \|){4} memcpy`, report)
	plot, err := os.ReadFile(page + ".svg")
	require.NoError(t, err)
	require.Contains(t, string(plot), "mpi4py")

	if os.Geteuid() != 0 {
		testjob.Unavailable(t, "only root can make separate hosts")
	}
	const figure = ` \| \d+\.\d\d \|`
	report = run("-hosts -backends mpi -peers openmpi4,han -c allreduce,latency,late -sizes 1M -rate 400 single 3x2")
	for _, line := range []string{
		"2 hosts × 1 rank . Ping-pong on `mpi`", "3 hosts × 2 ranks . All-reduce on `mpi` against `coll/han`",
		"after a late rank against none late", "against the wire",
	} {
		require.Regexp(t, line+figure, report)
	}
	// 1 MiB is 8,388,608 bits, of which each of 3 hosts sends 4/3.
	require.Contains(t, report, "| 28,000 | 400 Mbit/s |")
	require.Contains(t, report, "With 3 hosts × 2 ranks, a host sends 1.3")
}

func TestWorkBetweenHosts(t *testing.T) {
	o := parsed(t, "-hosts")
	c := &comparison{options: o}
	c.peers = append(c.ourPeers(), &peer{name: "c", library: &library{openMPI: true}})
	got := map[string][]string{}
	for _, l := range o.layouts() {
		for _, s := range c.series(l) {
			if title, ok := strings.CutSuffix(s.title, " on `tcp`"); ok {
				require.Len(t, s.rows, 5, s.title)
				got[l.title] = append(got[l.title], title)
			}
		}
		require.Empty(t, c.workloadsFor(c.peer("ours-gloo"), l))
	}
	four := []string{"All-reduce", "All-gather", "Reduce-scatter", "All-to-all"}
	require.Equal(t, map[string][]string{
		"2 hosts × 1 rank": {"All-reduce", "Ping-pong"}, "4 hosts × 1 rank": four[:1], "5 hosts × 1 rank": four[:1],
		"8 hosts × 1 rank": four, "16 hosts × 1 rank": four[:1], "4 hosts × 4 ranks": four,
	}, got)
	require.Equal(t, [][]int{{0, 1}, {2, 3}, {4, 5}}, placement("3x2"))
}

func TestSweepFindsAStep(t *testing.T) {
	c, l, give := invented(t, "-p 1 -sweep -sizes 256k,1M")
	require.Subset(t, l.sizes, []int{256 << 10, 508 << 10, 512 << 10, 516 << 10, 1 << 20})
	require.Empty(t, c.workloadsFor(c.peers[1], l))
	for _, at := range c.workloadsFor(c.peers[0], l) {
		micros := 100.0
		if at.size >= 512<<10 {
			micros = 400
		}
		give(c.peers[0], at, micros)
	}
	require.Contains(t, c.report(), "| – | 0.25 | 512 KiB |")
	require.Contains(t, c.report(), "| 400 | 100 | Ours at 508 KiB |")
}
