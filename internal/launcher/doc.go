// Package launcher starts one node's ranks and sees them to their end.
//
// Each rank leads a process group, and every signal goes to the whole group, so a
// shell script or "go run" in between changes nothing. A terminal's Ctrl-C reaches
// only the launcher, and so each rank gets it once. When a rank fails the others get
// TERM, and after a grace period KILL. If the launcher dies the kernel kills them all.
package launcher
