package mpi_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

// A library is a launcher and one of the libraries that come with it.
type library struct {
	testjob.Launcher
	family string
	env    []string
}

func eachLibrary(t *testing.T, body func(t *testing.T, l library)) {
	standard := library{family: "standard"}
	for _, l := range testjob.Launchers(t) {
		family, _, _ := strings.Cut(l.Name, "-")
		t.Run(l.Name, func(t *testing.T) { body(t, library{Launcher: l, family: family}) })
		path := filepath.Join(filepath.Dir(l.Path), "..", "lib", "libmpi_abi.so")
		if _, err := os.Stat(path); err == nil {
			standard.Launcher, standard.env = l, []string{"LOCKSTEP_MPI_LIBRARY=" + path}
		}
	}
	t.Run("standard-abi", func(t *testing.T) {
		if standard.Path == "" {
			testjob.Unavailable(t, "no launcher comes with libmpi_abi.so, as that of MPICH 5 does")
		}
		body(t, standard)
	})
}

// self is testjob.Self for l. Ranks run the top-level test.
func (l library) self(t *testing.T, ranks int, env ...string) testjob.Job {
	return testjob.Self(t, ranks, slices.Concat(l.env, env)...)
}

// flags returns what l's compiler wrapper passes to compile and to link.
func (l library) flags(t *testing.T) (compile, link []string) {
	wrapper := filepath.Join(filepath.Dir(l.Path), strings.Replace(filepath.Base(l.Path), "mpirun", "mpicc", 1))
	if l.family == "standard" {
		wrapper += "_abi"
	}
	shown, err := exec.CommandContext(t.Context(), wrapper, "-show").Output()
	if err != nil {
		testjob.Unavailable(t, fmt.Sprintf("the headers of %s are not installed: %v", l.Name, err))
	}
	for _, word := range strings.Fields(string(shown)) {
		switch word[:min(2, len(word))] {
		case "-I", "-D":
			compile = append(compile, word)
		case "-L":
			link = append(link, word, "-Wl,-rpath,"+word[2:])
		case "-l":
			link = append(link, word)
		}
	}
	return compile, append(link, "-Wl,--allow-shlib-undefined")
}

func command(t *testing.T, env []string, words ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v:\n%s", words, out)
	return string(out)
}

func runSuite(t *testing.T, l library, program string, ranks int, env ...string) {
	out := l.MustRun(t, testjob.Job{
		Ranks: ranks, Command: []string{program}, Env: slices.Concat(l.env, env), Timeout: 8 * time.Minute,
	})
	require.Equal(t, ranks, strings.Count(out, "PASS"), out)
}

func TestJobSuite(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) { runSuite(t, l, plain(t), 4) })
}

func TestJobSuiteOnOddRanks(t *testing.T) {
	runSuite(t, library{Launcher: testjob.Launchers(t)[0]}, plain(t), 7)
}

func TestJobConstantsMatchHeaders(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		claims := append(mpi.Constants(l.family),
			"MPI_SUCCESS == 0", "sizeof(MPI_Aint) == 8", "sizeof(MPI_Offset) == 8", "sizeof(MPI_Count) == 8", "sizeof(MPI_File) == 8")
		for _, kind := range strings.Fields("Comm Group Op Info Request Message Win Errhandler") {
			claims = append(claims, "sizeof(MPI_"+kind+") == sizeof(MPI_Datatype)")
		}
		var source bytes.Buffer
		source.WriteString("#include <mpi.h>\n#include <stddef.h>\n#include <stdint.h>\n#include <stdio.h>\nint main(void) {\n")
		for _, claim := range claims {
			fmt.Fprintf(&source, "if (!(%s)) puts(%q);\n", claim, claim)
		}
		source.WriteString("}\n")
		program := filepath.Join(t.TempDir(), "check")
		require.NoError(t, os.WriteFile(program+".c", source.Bytes(), 0o600))
		compile, link := l.flags(t)
		command(t, nil, slices.Concat([]string{"cc", "-o", program, program + ".c"}, compile, link)...)
		require.Empty(t, command(t, nil, program), "these are false")
	})
}

func TestLibraryHasEveryFunction(t *testing.T) { require.Empty(t, mpi.MissingFunctions()) }

// The library must be the launcher's own also behind a shell, with no search path.
func TestJobPicksTheLaunchersLibrary(t *testing.T) {
	if testjob.IsRank() {
		fmt.Printf("version %q\n", get(mpi.LibraryVersion()))
		mpi.Main(func(*mpi.Comm) error { return nil })
		return
	}
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		job := testjob.Self(t, 2, "LD_LIBRARY_PATH=")
		job.Command = append([]string{"sh", "-c", `env -u LD_LIBRARY_PATH "$@"; exit $?`, "sh"}, job.Command...)
		family, version, _ := strings.Cut(l.Name, "-")
		require.Regexp(t, `version "`+map[string]string{"openmpi": "Open MPI v", "mpich": `MPICH Version:( +|\\t)`}[family]+version, l.MustRun(t, job))
	})
}

func TestJobWrongLibraryIsNamed(t *testing.T) {
	if testjob.IsRank() {
		mpi.Main(func(*mpi.Comm) error { fmt.Println("loaded", mpi.LibraryPath()); return nil })
		return
	}
	paths := map[bool]string{} // by whether it is Open MPI's
	for _, l := range testjob.Launchers(t) {
		if paths[l.OpenMPI] == "" {
			_, rest, _ := strings.Cut(l.MustRun(t, testjob.Self(t, 1)), "loaded ")
			paths[l.OpenMPI], _, _ = strings.Cut(rest, "\n")
		}
	}
	if len(paths) < 2 {
		testjob.Unavailable(t, "it takes both Open MPI and MPICH")
	}
	refused := func(t *testing.T, l testjob.Launcher, env []string, wants ...string) {
		result := l.Run(t, testjob.Self(t, 2, env...))
		require.NotZero(t, result.ExitCode)
		require.NotContains(t, result.Output, "loaded")
		for _, want := range wants {
			require.Contains(t, result.Output, want)
		}
	}
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		refused(t, l, []string{"LOCKSTEP_MPI_LIBRARY=" + paths[!l.OpenMPI]}, paths[!l.OpenMPI], "'s mpirun", "of 2", "Open MPI", "MPICH")
	})
	refused(t, testjob.Launcher{}, []string{"RANK=1", "LOCAL_RANK=1", "WORLD_SIZE=4"}, "rank 1 of 4", "sees a world of 1", "mpirun or srun")
	refused(t, testjob.Launcher{}, []string{"LOCKSTEP_MPI_LIBRARY=libabsent.so"}, "LOCKSTEP_MPI_LIBRARY=libabsent.so", "or unset it")
}

// The host program, which is linked against the library, starts and ends MPI in C.
func TestJobAttachAndRawHandles(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) {
		compile, link := l.flags(t)
		object := filepath.Join(t.TempDir(), "host.o")
		command(t, nil, slices.Concat([]string{"cc", "-c", "-Wall", "-Wextra", "-Werror", "-o", object, "testdata/host.c"}, compile)...)
		program := testjob.Build(t, "./testdata/guest", "-ldflags=-w -linkmode=external -extldflags '"+object+" "+strings.Join(link, " ")+"'")
		out := l.MustRun(t, testjob.Job{Ranks: 2, Command: []string{program}})
		require.Equal(t, 2, strings.Count(out, "ThreadFunneled: in Go 2, in C 2, after Finalize 2, handler restored 1"), out)
		require.NotContains(t, out, "registration cache")

		job := withCard(t, testjob.Job{Ranks: 2, Command: []string{program}, Env: []string{"UCX_TLS=self,sm"}})
		out = l.MustRun(t, job)
		require.Equal(t, 1, strings.Count(out, "the host program started MPI, whose registration cache"), out)
		require.Contains(t, out, "UCX_RCACHE_ENABLE=n")
	})
}
