package testjob

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEveryLauncherPlacesRanks(t *testing.T) {
	hosts := NewHosts(t, 2)
	hosts.StartSlurm(t)
	report := `echo "rank $RANK$OMPI_COMM_WORLD_RANK$PMI_RANK$SLURM_PROCID on $(hostname) has $GIFT"`
	for _, l := range append([]Launcher{Direct, Srun("none")}, Launchers(t)...) {
		for _, placement := range [][]int{{0, 0, 0, 1}, {1, 0, 1, 0}} {
			t.Run(fmt.Sprint(l.Name, placement), func(t *testing.T) {
				job := Job{Ranks: 4, Command: []string{"sh", "-c", report}, Env: []string{"GIFT=two words"}}
				out := l.MustRun(t, job.On(hosts, placement...))
				for rank, host := range placement {
					require.Contains(t, out, fmt.Sprintf("rank %d on %s has two words\n", rank, HostName(host)))
				}
			})
		}
	}
}

func TestALinkCountsAndCanBeCut(t *testing.T) {
	const size = 1000
	if IsRank() {
		greetForEver(t, size)
	}
	hosts := NewHosts(t, 2)
	ranks := Start(t, Self(t, 2).On(hosts))
	heard := func() int { return strings.Count(ranks[0].Output(), "heard") }
	ranks[0].Await(t, "heard\nheard\nheard\n")
	require.Greater(t, hosts.Sent(t, 1), int64(3*size))
	require.Less(t, hosts.Sent(t, 0), int64(size))

	hosts.LinkDown(t, 1)
	time.Sleep(200 * time.Millisecond) // for what is on its way
	before := heard()
	time.Sleep(200 * time.Millisecond)
	require.Equal(t, before, heard())
	hosts.LinkUp(t, 1)
	ranks[0].Await(t, strings.Repeat("heard\n", before+1))
}

func TestALinksRateCanBeLimited(t *testing.T) {
	const size, mbits, burst = 60_000, 1, 128 << 10 // the sender offers 48 Mbit/s
	if IsRank() {
		greetForEver(t, size)
	}
	hosts := NewHosts(t, 2)
	hosts.LimitRate(t, mbits)
	start := time.Now()
	ranks := Start(t, Self(t, 2).On(hosts))
	ranks[0].Await(t, "heard\n")
	time.Sleep(time.Second)
	sent := hosts.Sent(t, 1)
	allowed := burst + time.Since(start).Seconds()*mbits*1e6/8
	require.Greater(t, sent, int64(burst))
	require.Less(t, float64(sent), allowed)
}

// greetForEver has rank 1 send datagrams to rank 0.
func greetForEver(t *testing.T, size int) {
	master := net.JoinHostPort(os.Getenv("MASTER_ADDR"), os.Getenv("MASTER_PORT"))
	listening := os.Getenv("RANK") == "0"
	address, err := net.ResolveUDPAddr("udp", master)
	require.NoError(t, err)
	var own *net.UDPAddr
	if listening {
		own = address
	}
	conn, err := net.ListenUDP("udp", own)
	require.NoError(t, err)
	for greeting := make([]byte, size); ; time.Sleep(10 * time.Millisecond) {
		if !listening {
			_, _ = conn.WriteTo(greeting, address) // the link may be down
		} else if _, err := conn.Read(greeting); err == nil {
			fmt.Println("heard")
		}
	}
}

func TestHostsLeaveNothingBehind(t *testing.T) {
	var state, keeper string
	t.Run("with hosts", func(t *testing.T) {
		state = NewHosts(t, 1).state
		pid, err := os.ReadFile(filepath.Join(state, "node1", "keeper"))
		require.NoError(t, err)
		keeper = filepath.Join("/proc", strings.TrimSpace(string(pid)), "ns", "net")
		_, err = os.Stat(keeper)
		require.NoError(t, err)
	})
	require.NoDirExists(t, state)
	_, err := os.Stat(keeper)
	require.Error(t, err)
}

func TestSurvivorsAreLeftAlone(t *testing.T) {
	ranks := Start(t, Job{Ranks: 2, Command: []string{"sh", "-c", `sleep 0.$((2 * RANK)); echo "$LOCAL_RANK/$WORLD_SIZE"; exit $((3 - RANK))`}})
	for rank, p := range ranks {
		require.Equal(t, Result{Output: strconv.Itoa(rank) + "/2\n", ExitCode: 3 - rank}, p.Wait(t))
	}
}
