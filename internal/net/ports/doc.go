// Package ports picks the port of every listener that has no fixed one, within
// LOCKSTEP_PORTS if that is set.
package ports
