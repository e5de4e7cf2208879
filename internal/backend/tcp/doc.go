// Package tcp is the backend on plain TCP, through which ranks meet where there is
// no MPI. It also carries host data where nothing better is needed or at hand.
//
// Two ranks have one connection, which is made at first use and serves all their groups.
// A message is a frame: a header that names its group and channel, and the payload.
//
// The goroutine that starts or polls an operation makes the system calls itself. They
// never block, and work on the caller's memory. While it holds a connection's lock it
// moves the frames of every group, so no group depends on another being polled. A message
// that comes before its receive is buffered. One background goroutine serves the
// connections that nobody polls, so that sends to a rank that is in no call complete.
//
// The order of locks is peer.mu, Backend.mu, waker.mu.
package tcp
