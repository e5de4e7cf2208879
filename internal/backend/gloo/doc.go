// Package gloo is the backend on Gloo's TCP transport. Gloo is C++ and cannot be
// opened at run time, so it is built in only with the tag gloo.
//
// Only Gloo's messages are used: its collectives block their thread, and cannot be given up.
package gloo

// Name is the backend's name.
const Name = "gloo"
