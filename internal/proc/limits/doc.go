// Package limits reads the kernel's limits on this process's open files and tasks, so that
// an error can name the one that is in the way.
package limits
