// Package proc answers questions about this process: what it has in common with others
// (a kernel, a host name, memory, a network), and whether it is panicking.
package proc
