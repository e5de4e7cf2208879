package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestOnTheDouble(t *testing.T) {
	job := testjob.Job{Ranks: 3, Command: []string{testjob.Build(t, ".")}, Env: gpudouble.Env(t, 3)}
	out := testjob.Launchers(t)[0].MustRun(t, job)
	require.Contains(t, out, "rank 2 of 3 has cuda:2\n")
	require.Contains(t, out, "sum over all GPUs: [3 3]\n")

	job.Env = append(job.Env, "CUDA_VISIBLE_DEVICES=")
	r := testjob.Direct.Run(t, job)
	require.NotZero(t, r.ExitCode)
	require.Contains(t, r.Output, `there is no CUDA device among CUDA_VISIBLE_DEVICES=""`)
}
