// Package dl opens shared libraries at run time.
package dl
