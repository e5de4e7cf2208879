package elastic

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/checkpoint"
)

// counting returns a job of one process that counts its steps, and the steps that it takes.
func counting(dir string, steps int64) (job Job, taken *[]int64) {
	count, taken := []int64{0}, new([]int64)
	return Job{
		State: checkpoint.Tensors{"count": {Data: dist.Slice(count)}}, Steps: steps, Dir: dir, Every: 10,
		Compute: func(context.Context, *dist.Group, int64) error { return nil },
		Apply: func(int64) error {
			*taken = append(*taken, count[0])
			count[0]++
			return nil
		},
	}, taken
}

func firstStep(t *testing.T, dir string, steps int64) int64 {
	t.Helper()
	job, taken := counting(dir, steps)
	require.NoError(t, Run(t.Context(), job))
	return (*taken)[0]
}

func requireFiles(t *testing.T, dir string, steps ...int64) {
	t.Helper()
	var want []string
	for _, step := range steps {
		want = append(want, filepath.Join(dir, fileName(step)))
	}
	names, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	require.Equal(t, want, names)
}

func TestDamagedFilesGiveTheOlderOneOrAnError(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	f := files{dir: filepath.Join(t.TempDir(), "new")}
	require.EqualValues(t, 0, firstStep(t, f.dir, 40))
	requireFiles(t, f.dir, 30, 40)

	require.NoError(t, os.Truncate(f.path(40), 60))
	require.NoError(t, os.WriteFile(f.path(31)+partialMark+"killed", nil, 0o600))
	require.EqualValues(t, 30, firstStep(t, f.dir, 35))
	require.Regexp(t, `WARN.*passing over .*40.ckpt on .*: it is damaged`, log.String())
	requireFiles(t, f.dir, 30, 35, 40)

	require.EqualValues(t, 35, firstStep(t, f.dir, 40))
	require.EqualValues(t, 40, firstStep(t, f.dir, 41), "the damaged file is replaced")
	requireFiles(t, f.dir, 40, 41)

	require.NoError(t, os.Truncate(f.path(40), 0))
	require.NoError(t, os.Truncate(f.path(41), 0))
	for range 2 {
		job, taken := counting(f.dir, 50)
		require.ErrorContains(t, Run(t.Context(), job), "no checkpoint can be read")
		require.Empty(t, *taken)
	}
}

func TestAJobThatIsDoneResumesAtFinish(t *testing.T) {
	job, _ := counting(t.TempDir(), 0)
	var applied, finished int
	job.Apply = func(int64) error { applied++; return Done }
	job.Finish = func(context.Context, *dist.Group) error { finished++; return nil }
	require.NoError(t, Run(t.Context(), job))
	require.NoError(t, Run(t.Context(), job))
	require.Equal(t, []int{1, 2}, []int{applied, finished})
}

func TestBadJobsAreNamed(t *testing.T) {
	used := t.TempDir()
	firstStep(t, used, 1)
	for want, spoil := range map[string]func(*Job){
		"needs State, Compute and Apply": func(j *Job) { j.Apply = nil },
		"Every (-1)":                     func(j *Job) { j.Every = -1 },
		"a Patience of 10ns":             func(j *Job) { j.Patience = 10 },
		"has 1 ranks, and MinRanks is 2": func(j *Job) { j.MinRanks = 2 },
		"the folder for checkpoints":     func(j *Job) { j.Dir = filepath.Join(used, fileName(1), "below") },
		`has tensor "count", for which`:  func(j *Job) { j.Dir, j.State = used, checkpoint.Tensors{} },
		"it must be deterministic":       func(j *Job) { j.State, j.Steps = &unsteady{}, 1 },
		"Compute of step 0: EOF":         func(j *Job) { j.Compute = func(context.Context, *dist.Group, int64) error { return io.EOF } },
		"Run calls dist.Init itself": func(j *Job) {
			inner := *j
			j.Setup = func(ctx context.Context, _ *dist.Group) error { return Run(ctx, inner) }
		},
	} {
		job, _ := counting(t.TempDir(), 5)
		spoil(&job)
		require.ErrorContains(t, Run(t.Context(), job), want)
		require.Nil(t, dist.World())
	}
}

type unsteady struct{ bytes.Buffer }

func (u *unsteady) WriteTo(w io.Writer) (int64, error) {
	u.WriteByte(0)
	return bytes.NewReader(u.Bytes()).WriteTo(w)
}

// version1 is a checkpoint of the state "state" after 7 steps, the last of its job. It never changes.
const version1 = "LOCKSTAT\x01\x00\x00\x00\x01\x00\x00\x00\a\x00\x00\x00\x00\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00\x00\xdfh\xdbf\xfb\xd2\x93\xa3Q\xaaklstate"

func TestFormat(t *testing.T) {
	var file, state bytes.Buffer
	require.NoError(t, encode(&file, progress{7, true}, bytes.NewBufferString("state"), digestOfBytes([]byte("state"))))
	require.Equal(t, version1, file.String())
	p, err := decode(&file, 7, &state)
	require.NoError(t, err)
	require.Equal(t, progress{7, true}, p)
	require.Equal(t, "state", state.String())

	for i := range len(version1) {
		flipped := []byte(version1)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, flipped[:i], slices.Insert([]byte(version1), i, 0xff)} {
			_, err := decode(bytes.NewReader(damaged), 7, io.Discard)
			require.Error(t, err, "byte %d", i)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(version1))
	f.Fuzz(func(t *testing.T, file []byte) {
		var state, again bytes.Buffer
		if p, err := decode(bytes.NewReader(file), 7, &state); err == nil {
			require.NoError(t, encode(&again, p, &state, digestOfBytes(state.Bytes())))
			require.Equal(t, file, again.Bytes())
		}
	})
}
