package suite

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/disttest"
	"github.com/lockstep/lockstep/mpi"
)

func TestMain(m *testing.M) {
	if os.Getenv("FORGET_MAIN") != "" {
		os.Exit(m.Run())
	}
	disttest.Main(m)
}

func count(t *testing.T, world *dist.Group) int {
	n, err := dist.AllReduceScalar(t.Context(), world, 1, dist.Sum)
	require.NoError(t, err)
	return n
}

// onRank1 runs f there, while the others wait in a subgroup.
func onRank1(t *testing.T, f func(t *testing.T), opts ...dist.Option) {
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		g, err := world.Split(t.Context(), 0, 0)
		require.NoError(t, err)
		if world.Rank() == 1 {
			f(t)
		}
		count(t, g)
	}, opts...)
	t.Log("went on after", t.Name())
}

func TestFailRequire(t *testing.T) {
	onRank1(t, func(t *testing.T) { require.Equal(t, "left", "right") })
}
func TestFailAssert(t *testing.T) { onRank1(t, func(t *testing.T) { assert.Fail(t, "softly") }) }
func TestFailPanic(t *testing.T)  { onRank1(t, func(*testing.T) { panic("boom") }) }
func TestFailSkip(t *testing.T)   { onRank1(t, func(t *testing.T) { t.Skip("only me") }) }

func TestFailSubtest(t *testing.T) {
	onRank1(t, func(t *testing.T) { t.Run("inner", func(t *testing.T) { t.Fatal("deep down") }) })
}

func TestFailNested(t *testing.T) {
	disttest.Run(t, 2, func(t *testing.T, _ *dist.Group) { disttest.Run(t, 1, func(*testing.T, *dist.Group) {}) })
}

func TestFailCleanup(t *testing.T) {
	disttest.Run(t, 2, func(t *testing.T, world *dist.Group) {
		if world.Rank() == 1 {
			t.Cleanup(func() { t.Error("a dirty end") })
		}
	})
}

func TestSkipAll(t *testing.T) {
	disttest.Run(t, 2, func(t *testing.T, _ *dist.Group) { t.Skip("not today") })
	t.Error("went on after", t.Name())
}

func TestSkipOne(t *testing.T) {
	disttest.Run(t, 2, func(t *testing.T, world *dist.Group) {
		if world.Rank() == 1 {
			t.Skip("not here")
		}
	})
	t.Error("went on after", t.Name())
}

func TestSkipBackend(t *testing.T) {
	disttest.Run(t, 0, func(t *testing.T, _ *dist.Group) { t.Error("it ran") }, dist.WithBackend("nccl"))
}

func TestFiveRanks(t *testing.T) {
	disttest.Run(t, 5, func(t *testing.T, world *dist.Group) { require.Equal(t, 5, count(t, world)) })
}

func TestPassTwice(t *testing.T) {
	path := filepath.Join(disttest.SharedDir(t), "note")
	before := os.Environ()
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		require.Equal(t, 3, count(t, world))
		require.NoError(t, os.Setenv("LEAK", "1"))
		if world.Rank() == 2 {
			require.NoFileExists(t, path)
			time.Sleep(50 * time.Millisecond)
			require.NoError(t, os.WriteFile(path, nil, 0o600))
		}
	})
	require.FileExists(t, path)
	require.ElementsMatch(t, before, os.Environ())
	disttest.Run(t, 1, func(t *testing.T, world *dist.Group) {
		require.Equal(t, 1, count(t, world))
		require.FileExists(t, filepath.Join(disttest.SharedDir(t), "note"))
		require.NoError(t, dist.Finalize())
	})
}

func TestPassParallel(t *testing.T) {
	for ranks := range 3 {
		t.Run(fmt.Sprint("n=", ranks+1, " (a|b)"), func(t *testing.T) {
			t.Parallel()
			time.Sleep(time.Duration((os.Getpid()+ranks)%3) * 10 * time.Millisecond)
			disttest.Run(t, ranks+1, func(t *testing.T, world *dist.Group) { require.Equal(t, ranks+1, count(t, world)) })
		})
	}
}

func TestPassInFile(t *testing.T) {
	for _, ranks := range []int{1, 2} {
		disttest.Run(t, ranks, func(t *testing.T, world *dist.Group) {
			require.Equal(t, ranks, count(t, world))
		}, dist.WithInitMethod("file://"+filepath.Join(t.TempDir(), "meeting"))) // each rank names another file
	}
}

func TestRoles(t *testing.T) {
	disttest.Run(t, 2, func(t *testing.T, world *dist.Group) {
		for _, name := range []string{"red", "green"} {
			t.Run(name, func(t *testing.T) { t.Log(name, "on the", Role(world.Rank())) })
		}
	})
}

func TestMPI(t *testing.T) {
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		require.Equal(t, "mpi", world.Backend())
		require.Equal(t, 3, count(t, world))
		require.Equal(t, world.Rank(), mpi.World().Rank())
		t.Log("MPI is up")
	}, dist.WithBackend("mpi"))
}

func TestInput(t *testing.T) {
	disttest.Run(t, 1, func(t *testing.T, _ *dist.Group) {
		require.FileExists(t, "role.go")
		require.Empty(t, os.Getenv("READ_BY_A_RANK"))
	})
}

func TestDieExit(t *testing.T) { onRank1(t, func(*testing.T) { os.Exit(7) }) }
func TestDieKill(t *testing.T) {
	onRank1(t, func(*testing.T) { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
}

func TestDieQuietly(t *testing.T) {
	disttest.Run(t, 1, func(*testing.T, *dist.Group) { syscall.Exit(0) })
}

func TestDieGoroutine(t *testing.T) {
	onRank1(t, func(*testing.T) {
		go panic("far away")
		select {}
	})
}

func TestDieUnreached(t *testing.T) {
	t.Run(fmt.Sprint(os.Getpid()), func(t *testing.T) { disttest.Run(t, 2, func(*testing.T, *dist.Group) {}) })
}

func TestHangOne(t *testing.T) {
	disttest.Run(t, 2, func(t *testing.T, world *dist.Group) {
		if world.Rank() == 1 {
			time.Sleep(time.Hour)
		}
	}, dist.WithTimeout(100*time.Millisecond))
}

func TestHangAll(t *testing.T) {
	disttest.Run(t, 2, func(*testing.T, *dist.Group) { time.Sleep(time.Hour) })
}

func TestAstray(t *testing.T) {
	if os.Getenv("RANK") == "1" {
		t.Fatal("lost before Run")
	}
	disttest.Run(t, 2, func(*testing.T, *dist.Group) {}, dist.WithInitTimeout(300*time.Millisecond))
}

func TestRace(t *testing.T) {
	onRank1(t, func(*testing.T) {
		x, done := 0, make(chan struct{})
		go func() { x++; close(done) }()
		x++
		<-done
	})
}

func TestLast(t *testing.T) {
	disttest.Run(t, 2, func(t *testing.T, world *dist.Group) { require.Equal(t, 2, count(t, world)) })
}
