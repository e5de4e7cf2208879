package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestCountsPrimes(t *testing.T) {
	program := testjob.Build(t, ".")
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		for _, job := range []testjob.Job{
			{Ranks: 1, Command: []string{program, "-below=100000"}},
			{Ranks: 4, Command: []string{program, "-below=100000", "-chunk=7001"}},
			{Ranks: 3, Command: []string{program, "-below=100000", "-chunk=200000"}}, // a worker stays idle
		} {
			require.Contains(t, l.MustRun(t, job), "9592 primes below 100000, the largest 99991\n")
		}
	})
}
