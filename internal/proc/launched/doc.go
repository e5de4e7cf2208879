// Package launched finds this process's own place in a job.
//
// Package cluster reads a launcher's variables, but every descendant of a rank inherits
// them. This package removes those that were meant for another process: for a parent that
// has already joined its job, or for an interactive shell that srun started. It also
// notices the launchers that start several copies and give them no way to meet.
package launched
