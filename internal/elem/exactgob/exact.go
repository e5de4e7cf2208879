package exactgob

import (
	"math"
	"reflect"
)

// deep is the depth from which a value may be a cycle. It is then split, which finds out.
const deep = 1000

// isExact reports whether gob carries v exactly, by itself or as an element.
func isExact(v reflect.Value, depth int) bool {
	info := infoOf(v.Type())
	if info.exact || depth > deep {
		return info.exact
	}
	switch v.Kind() {
	case reflect.Pointer:
		return !v.IsNil() && isExact(v.Elem(), depth+1)
	case reflect.Interface:
		// Of other types, the receiver would get T or *T, whichever was registered.
		return v.IsNil() || infoOf(v.Elem().Type()).registered && isExact(v.Elem(), depth+1)
	case reflect.Slice:
		return v.IsNil() || v.Len() > 0 && elementsAreExact(v, depth+1)
	case reflect.Array:
		return elementsAreExact(v, depth+1)
	case reflect.Map:
		return !v.IsNil() && entriesAreExact(v, depth+1)
	}
	for _, i := range info.fields {
		if !fieldIsExact(v.Field(i), depth+1) {
			return false
		}
	}
	return true
}

func elementsAreExact(v reflect.Value, depth int) bool {
	if infoOf(v.Type().Elem()).exact {
		return true
	}
	for i := range v.Len() {
		if !isExact(v.Index(i), depth) {
			return false
		}
	}
	return true
}

func entriesAreExact(v reflect.Value, depth int) bool {
	if infoOf(v.Type().Key()).exact && infoOf(v.Type().Elem()).exact {
		return true
	}
	for entries := v.MapRange(); entries.Next(); {
		if !isExact(entries.Key(), depth) || !isExact(entries.Value(), depth) {
			return false
		}
	}
	return true
}

// fieldIsExact is isExact for a struct's field, which gob leaves out if it equals or points to zero.
func fieldIsExact(v reflect.Value, depth int) bool {
	switch kind := v.Kind(); {
	case isNil(v):
		return true
	case v.CanFloat():
		return v.Float() != 0 || !math.Signbit(v.Float())
	case v.CanComplex():
		c := v.Complex()
		return c != 0 || !math.Signbit(real(c)) && !math.Signbit(imag(c))
	case !isExact(v, depth):
		return false
	case kind != reflect.Pointer:
		return true
	}
	for v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	return !v.IsZero()
}

func isNil(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return v.IsNil()
	}
	return false
}
