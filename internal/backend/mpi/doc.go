// Package mpi is the backend on the MPI library that belongs to the launcher.
package mpi
