// Package proc answers questions about this process: what it has in common with others
// (a kernel, a host name, memory, a network), and whether it is panicking. It also lists the
// host's other processes, and the sockets at which they listen.
package proc
