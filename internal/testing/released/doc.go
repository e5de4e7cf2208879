// Package released has the tests that hold the module to what it has released:
// its API, its commands' flags, and the one way in which its variables are read.
//
// testdata/api has a file for each release, with a line for each fact about the public
// packages that a program can rely on. testdata/flags.txt has the commands' flags.
// Lines are added to both, and never changed. At a release, add the new flags, and run
//
//	go test ./internal/testing/released -run TestReleasedAPI -record NAME
package released
