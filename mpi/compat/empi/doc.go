// Package mpi has the API of github.com/emer/empi's package mpi, with AllocN and
// RandCheck from its package empi. A program moves over by changing the import path.
//
// It needs no build tag. Until Init, or where there is neither a launcher nor an
// MPI library, the program is a world of one process whose collectives copy.
//
// Unlike the original it accepts empty slices, checks lengths, reduces 8-bit
// types as numbers, and aborts with a non-zero status.
package mpi

//go:generate go run ./internal/generate
