// Package dl opens shared libraries at run time.
//
// That takes cgo, Linux and a dynamically linked program. In any other build [Check] and
// [Open] return an error that says how to rebuild, and no symbol is found.
package dl
