// Package builds tests the programs that can load no C library: those built without cgo,
// and those linked statically.
package builds
