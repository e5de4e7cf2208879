// Package elastic is a training loop that outlives its machines.
//
// [Run] calls a [Job]'s functions step by step, under any launcher or none. It saves the
// job's [State] every so many steps, and resumes from there with any number of ranks.
// SIGTERM or SIGUSR1 to any rank stops all ranks at one step, and saves.
//
// Under distrun with --max-restarts or a range of nodes, the survivors of a lost rank or host
// go on at once, in their own processes. Ranks that come later copy the state from a peer.
//
// docs/training.md is the guide.
package elastic
