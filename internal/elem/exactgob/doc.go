// Package exactgob encodes Go values with encoding/gob, and adds what gob leaves out.
//
// Gob turns a pointer to zero into nil, an empty slice into a nil one, a nil map into an
// empty one, -0 into 0, and a *T in an interface into whichever of T and *T was registered.
// It refuses nil elements, and a map[string]any or []any inside an interface.
//
// A value with none of these is sent as its gob. Any other is split into parts that gob
// does carry exactly, and its outline says how to join them: which pointers are nil, how
// long each collection is, and which type each interface holds. The stream is then a zero
// byte, with which no gob begins, the outline's gob, and the gob of each part.
//
// Gob's rules hold either way. Fields are matched by name, pointers are followed on both
// sides, named types in interfaces need gob.Register, and a GobEncoder is never split.
package exactgob
