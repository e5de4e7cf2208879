package store_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings/env"
)

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func listen(t testing.TB, address, token string) *store.Server {
	server, err := store.Listen(address, token)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return server
}

var loopbacks struct {
	sync.Mutex
	used int
}

// freeURL has a loopback address of its own, so that no other test takes its port.
func freeURL(t testing.TB) string {
	loopbacks.Lock()
	defer loopbacks.Unlock()
	loopbacks.used++
	server := listen(t, fmt.Sprintf("127.83.%d.%d:0", loopbacks.used/250, 1+loopbacks.used%250), "")
	require.NoError(t, server.Close())
	return "tcp://" + server.Addr().String()
}

func agentConfig(address string) store.Config {
	_, port, _ := net.SplitHostPort(address)
	return store.Config{URL: "tcp://" + address, Environ: []string{
		"TORCHELASTIC_USE_AGENT_STORE=True", "TORCHELASTIC_RUN_ID=none", "TORCHELASTIC_RESTART_COUNT=0", "MASTER_PORT=" + port,
	}}
}

// eachStore runs body on each kind of store, and then checks that no file is left.
func eachStore(t *testing.T, body func(t *testing.T, cfg store.Config)) {
	t.Parallel()
	t.Run("tcp", func(t *testing.T) {
		t.Parallel()
		body(t, store.Config{URL: freeURL(t)})
	})
	t.Run("agent", func(t *testing.T) {
		t.Parallel()
		body(t, agentConfig(listen(t, "127.0.0.1:0", "").Addr().String()))
	})
	t.Run("file", func(t *testing.T) {
		t.Parallel()
		path := filepath.Join(t.TempDir(), "meet")
		body(t, store.Config{URL: "file://" + path})
		require.NoFileExists(t, path)
	})
}

func as(cfg store.Config, rank, size int) store.Config {
	cfg.Rank, cfg.Size = rank, size
	return cfg
}

// together runs n ranks, and returns the error of each.
func together(n int, rank func(i int) error) []error {
	errs := make([]error, n)
	var ranks sync.WaitGroup
	for i := range n {
		ranks.Go(func() { errs[i] = rank(i) })
	}
	ranks.Wait()
	return errs
}

// meet joins, and checks that the next rank's word is the same as this one's. Rank 0
// closes as early as it may: when all have got theirs.
func meet(ctx context.Context, cfg store.Config, word string, got *sync.WaitGroup) error {
	done := sync.OnceFunc(got.Done)
	defer done()
	s, err := store.Join(ctx, cfg)
	if err != nil {
		return err
	}
	var value []byte
	if err = s.Set(ctx, fmt.Sprint(cfg.Rank), []byte(word)); err == nil {
		value, err = s.Get(ctx, fmt.Sprint((cfg.Rank+1)%cfg.Size))
	}
	done()
	if cfg.Rank == 0 {
		got.Wait()
	}
	if err == nil && string(value) != word {
		err = fmt.Errorf("rank %d got %q for %q", cfg.Rank, value, word)
	}
	if closeErr := s.Close(); err == nil {
		err = closeErr
	}
	return err
}

// requireMeetings has size ranks meet several times, each going on at its own pace.
func requireMeetings(t testing.TB, cfg store.Config, size, times int) {
	ctx, got := within(t, time.Minute), make([]sync.WaitGroup, times)
	for i := range got {
		got[i].Add(size)
	}
	for _, err := range together(size, func(rank int) (err error) {
		for i := range got {
			if err == nil {
				err = meet(ctx, as(cfg, rank, size), fmt.Sprint("meeting ", i), &got[i])
			} else {
				got[i].Done()
			}
		}
		return err
	}) {
		require.NoError(t, err)
	}
}

// failures joins as each of ranks, all of which must fail with the URL and each of want.
func failures(ctx context.Context, t *testing.T, ranks []store.Config, want ...string) []error {
	errs := together(len(ranks), func(i int) error {
		_, err := store.Join(ctx, ranks[i])
		return err
	})
	for i, err := range errs {
		for _, text := range append(want, ranks[i].URL) {
			require.ErrorContains(t, err, text, "process %d", i)
		}
	}
	return errs
}

func TestRanksMeetAgainAndAgain(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		requireMeetings(t, cfg, 1, 2)
		requireMeetings(t, cfg, 4, 200)
		requireMeetings(t, cfg, 50, 2)
	})
}

func TestAThousandRanksMeet(t *testing.T) {
	requireMeetings(t, store.Config{URL: freeURL(t)}, 1000, 1)
}

func TestDuplicateRank(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		failures(within(t, time.Minute), t, []store.Config{as(cfg, 0, 3), as(cfg, 1, 3), as(cfg, 1, 3)},
			"duplicate rank 1", fmt.Sprint("pid ", os.Getpid()))
		requireMeetings(t, cfg, 3, 1)
	})
}

func TestDuplicateRankZero(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		ctx, cancel := context.WithCancel(within(t, time.Minute))
		defer cancel()
		serves := cfg.Environ == nil && cfg.URL[0] == 't'
		errs := together(2, func(int) error {
			_, err := store.Join(ctx, as(cfg, 0, 2))
			if serves { // the one that has the port knows nothing of the other
				cancel()
			}
			return err
		})
		if serves {
			require.Regexp(t, `port \d+ is in use, by another job or by a duplicate rank 0`, fmt.Sprint(errs))
			return
		}
		for _, err := range errs {
			require.ErrorContains(t, err, "duplicate rank 0")
		}
	})
}

func TestSizesDisagree(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		failures(within(t, time.Minute), t, []store.Config{as(cfg, 0, 3), as(cfg, 1, 3), as(cfg, 2, 4), as(cfg, 3, 4)},
			"world sizes disagree: rank 0 has 3", "has 4")
		requireMeetings(t, cfg, 2, 1)
	})
}

// Whichever rank's time runs out first, all learn who is missing.
func TestMissingRanks(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		ranks := []int{0, 2, 6}
		for _, impatient := range ranks[:2] {
			for _, err := range together(len(ranks), func(i int) error {
				limit := time.Minute
				if ranks[i] == impatient {
					limit = time.Second
				}
				_, err := store.Join(within(t, limit), as(cfg, ranks[i], 8))
				return err
			}) {
				var missing *store.MissingError
				require.ErrorAs(t, err, &missing)
				require.Equal(t, []int{1, 3, 4, 5, 7}, missing.Ranks)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.ErrorContains(t, err, cfg.URL+": ranks 1, 3-5")
			}
		}
		requireMeetings(t, cfg, 8, 1)
	})
}

func TestMissingRankZero(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		for range 2 { // on a fresh store, and on a used one
			errs := failures(within(t, 100*time.Millisecond), t, []store.Config{as(cfg, 1, 2)}, "rank 0 never joined")
			require.ErrorIs(t, errs[0], context.DeadlineExceeded)
			requireMeetings(t, cfg, 2, 1)
		}
	})
}

func TestGetEndsWithItsContext(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		ctx := within(t, time.Minute)
		s, err := store.Join(ctx, as(cfg, 0, 1))
		require.NoError(t, err)
		_, err = s.Get(within(t, 20*time.Millisecond), "key")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		require.ErrorContains(t, s.Set(ctx, "key", make([]byte, 8<<20+1)), "too long")
		require.NoError(t, s.Set(ctx, "key", []byte("value")))
		value, err := s.Get(ctx, "key")
		require.NoError(t, err)
		require.Equal(t, "value", string(value))

		require.NoError(t, s.Close())
		require.NoError(t, s.Close())
		require.ErrorIs(t, s.Set(ctx, "key", nil), os.ErrClosed)
	})
}

func TestJoinRefusesBadPlaces(t *testing.T) {
	for _, place := range [][2]int{{-1, 2}, {2, 2}, {0, 0}, {0, 1 << 30}} {
		failures(t.Context(), t, []store.Config{as(store.Config{URL: freeURL(t)}, place[0], place[1])}, "there is no rank")
	}
}

func TestAnotherProgramHasThePort(t *testing.T) {
	t.Parallel()
	for greeting, want := range map[string]string{"SSH-2.0\r\n": "another program has the port", "": "has the port, but is silent"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.WriteString(conn, greeting) // the client's error shows what came
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}
		}()
		cfg := store.Config{URL: "tcp://" + listener.Addr().String()}
		failures(t.Context(), t, []store.Config{as(cfg, 0, 2)}, "is in use")
		failures(within(t, time.Second), t, []store.Config{as(cfg, 1, 2)}, want)
		require.NoError(t, listener.Close())
	}
}

func TestRanksNeedTheSameToken(t *testing.T) {
	for _, tokens := range [][2]string{{"a", ""}, {"a", "b"}, {"", "a"}} {
		ctx, url := within(t, time.Minute), freeURL(t)
		with := func(rank int, token string) store.Config {
			return store.Config{URL: url, Rank: rank, Size: 2, Environ: []string{env.StoreToken.Entry(token)}}
		}
		var got sync.WaitGroup
		got.Add(2)
		for _, err := range together(2, func(rank int) error {
			if rank == 1 { // a stranger is turned away, and does the job no harm
				_, err := store.Join(ctx, with(1, tokens[1]))
				assert.ErrorContains(t, err, string(env.StoreToken))
			}
			return meet(ctx, with(rank, tokens[0]), "word", &got)
		}) {
			require.NoError(t, err)
		}
	}
}

func TestFirstRankOnSlurmsMasterLeads(t *testing.T) {
	host, port, err := net.SplitHostPort(strings.TrimPrefix(freeURL(t), "tcp://"))
	require.NoError(t, err)
	task := func(rank int, node string, localRank int) store.Config {
		return store.Config{URL: "tcp://" + host + ":" + port, Rank: rank, Size: 3, Environ: strings.Fields(fmt.Sprintf(
			"SLURM_DISTRIBUTION=arbitrary SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=%s,other "+
				"SLURM_PROCID=%d SLURMD_NODENAME=%s SLURM_LOCALID=%d", host, rank, node, localRank))}
	}
	tasks := []store.Config{task(0, "other", 0), task(1, host, 0), task(2, host, 1)}
	failures(within(t, 50*time.Millisecond), t, tasks[:1], "the first rank on the master's host never joined")
	failures(within(t, 50*time.Millisecond), t, tasks[1:2], "ranks 0, 2 never joined")

	ctx, sessions := within(t, time.Minute), make([]*store.Session, len(tasks))
	for rank, err := range together(len(tasks), func(rank int) (err error) {
		sessions[rank], err = store.Join(ctx, tasks[rank])
		return err
	}) {
		require.NoError(t, err)
		require.NoError(t, sessions[rank].Close())
	}
}

func TestIPv6(t *testing.T) {
	server := listen(t, "[::1]:0", "")
	require.NoError(t, server.Close())
	cfg := store.Config{URL: "tcp://" + server.Addr().String()}
	requireMeetings(t, cfg, 3, 1)

	s, err := store.Join(within(t, time.Minute), as(cfg, 0, 1))
	require.NoError(t, err)
	require.Equal(t, "::1", s.LocalAddr().String())
	require.NoError(t, s.Close())
}

// The time per client should be the same at each size.
func BenchmarkJoin(b *testing.B) {
	for _, clients := range []int{250, 500, 1000} {
		b.Run(fmt.Sprint("clients=", clients), func(b *testing.B) {
			for b.Loop() {
				server := listen(b, "127.0.0.1:0", "")
				requireMeetings(b, agentConfig(server.Addr().String()), clients, 1)
				require.NoError(b, server.Close())
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*clients), "µs/client")
		})
	}
}
