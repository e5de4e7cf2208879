// Package results is the format in which mpibench saves a run, and its notation
// for sizes.
package results
