//go:build cgo && linux

package dl

/*
#cgo CFLAGS: -D_GNU_SOURCE -Wall -Wextra -Werror -Wno-unused-parameter
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

// The first object is the program. It names a dynamic linker unless it is static.
static int find_interpreter(struct dl_phdr_info *object, size_t size, void *found) {
	for (int i = 0; i < object->dlpi_phnum; i++) {
		*(int *)found |= object->dlpi_phdr[i].p_type == PT_INTERP;
	}
	return 1;
}

static int is_static(void) {
	int found = 0;
	dl_iterate_phdr(find_interpreter, &found);
	return !found;
}
*/
import "C"

import (
	"errors"
	"runtime"
	"unsafe"
)

// Check returns why this program can open no library, or nil if it can.
func Check() error {
	// glibc's dlopen works there too, but gives the library a second libc, in which it crashes.
	if C.is_static() != 0 {
		return errors.New("this program is linked statically, so it cannot load C libraries; rebuild it without -extldflags -static")
	}
	return nil
}

// A Library is an open shared library. The zero Library stands for everything
// in the process's global scope, searched in the order that the linker uses.
type Library struct{ handle unsafe.Pointer }

// Open loads a library, by path or by soname, into the global scope, where the
// plug-ins that it loads in turn can see its symbols.
func Open(name string) (Library, error) {
	if err := Check(); err != nil {
		return Library{}, err
	}
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname)) // C memory

	// dlerror reports on the calling thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle := C.dlopen(cname, C.RTLD_NOW|C.RTLD_GLOBAL)
	if handle == nil {
		return Library{}, errors.New(C.GoString(C.dlerror()))
	}
	return Library{handle}, nil
}

// Symbol returns the address of a function or variable, or 0 if there is none.
func (l Library) Symbol(name string) uintptr { return uintptr(l.find(name)) }

// FileOf returns the path of the file that defines a symbol, or "".
func (l Library) FileOf(name string) string {
	var info C.Dl_info
	if address := l.find(name); address == nil || C.dladdr(address, &info) == 0 {
		return ""
	}
	return C.GoString(info.dli_fname)
}

func (l Library) find(name string) unsafe.Pointer {
	if C.is_static() != 0 {
		return nil
	}
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname)) // C memory
	if l.handle != nil {
		return C.dlsym(l.handle, cname)
	}
	// A search with RTLD_DEFAULT would make the program depend on the library
	// that answers, which could then never be unloaded.
	program := C.dlopen(nil, C.RTLD_NOW)
	defer C.dlclose(program)
	return C.dlsym(program, cname)
}

// Close gives up the library. The last Close runs its destructors and exit
// handlers, and invalidates its symbols.
func (l Library) Close() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if l.handle != nil && C.dlclose(l.handle) != 0 {
		return errors.New(C.GoString(C.dlerror()))
	}
	return nil
}
