// Package linux holds the system calls that only Linux has, so that all other packages
// compile for macOS too. There a call returns the error of [Check], or does without.
package linux
