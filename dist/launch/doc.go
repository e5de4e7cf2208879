// Package launch starts and supervises the ranks of a job, for users who have no
// other launcher. [Spawn] makes ranks of the calling program, and [Run] of any
// command. The distrun command is Run with flags.
//
// The first rank to fail stops the others, on all nodes, and is the one that the
// error names. No rank outlives its launcher. SIGINT, SIGTERM, SIGHUP, SIGQUIT,
// SIGUSR1 and SIGUSR2 are passed on to the ranks while they run.
package launch
