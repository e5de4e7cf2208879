// Package ucc is the backend on the UCC library, which is opened at run time.
//
// A process has one UCC context, made without an out-of-band channel. So creating and
// destroying it needs no other rank, and UCX reports a dead peer as an error. Each Comm is
// a team. A message is a broadcast between two of its members.
package ucc

// Name is the backend's name.
const Name = "ucc"
