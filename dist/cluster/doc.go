// Package cluster answers "where am I?" from a process's environment: which
// launcher started it, as which rank of how many, and where the ranks meet. It
// also expands Slurm's host lists. It does no I/O.
package cluster
