// Package testjob runs real multi-process jobs for the project's own tests: under
// each MPI launcher that is installed, under srun, or with no launcher, on this
// machine or on the separate hosts of scripts/testbed.
//
// LOCKSTEP_TEST_MPIRUN, a colon-separated list of programs, names the launchers
// to use. Without it they are looked up in PATH.
package testjob
