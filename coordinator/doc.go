// Package coordinator answers who does what in a job: which rank is the master,
// which prints, and which goes first while the others wait.
package coordinator
