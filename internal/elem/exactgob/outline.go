package exactgob

// splitMark is the first byte of a value that was split.
const splitMark = 0

// An outline describes a split value, depth first.
type outline struct {
	Steps   []int      // a form and its operands for each value
	Structs [][]string // the names of each struct type's fields
}

// The forms of a value, after its pointers have been followed.
const (
	wholeForm     = iota // the next part
	zeroForm             // then the number of pointers that lead to the zero value
	structForm           // then an index into Structs, and each field
	sliceForm            // then the length, and each element
	arrayForm            // likewise
	mapForm              // then the length, and each key and element
	interfaceForm        // then a type, and the value
)

// The forms of the type in an interface.
const (
	basicType      = iota // then an index into basicTypes
	pointerType           // then the element's type
	sliceType             // likewise
	mapType               // then the key's type and the element's
	registeredType        // then its number; when that is new, the next part is a sample of it
)
