// Package elem defines what collectives carry and how it is combined: element
// types, typed buffers, reduction operations and the kernels that apply them.
package elem
