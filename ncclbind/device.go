package ncclbind

import (
	"fmt"
	"sync/atomic"
)

// DeviceCount returns the number of GPUs that this process can see. If that is 0 the
// error says why, and matches [ErrNoDriver] or [ErrNoDevice].
//
// It is cuDeviceGetCount.
func DeviceCount() (int, error) {
	if err := loadCUDA(); err != nil {
		return 0, err
	}
	var n cInt
	if err := cudaError("cuDeviceGetCount", cuDeviceGetCount(0, &n)); err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, noDevice()
	}
	return int(n), nil
}

// DeviceInfo describes a GPU.
type DeviceInfo struct {
	Name string
	// UUID is the same in every process, whatever the device's index there. Each MIG
	// instance has its own, with a driver for CUDA 11.4 or later.
	UUID [16]byte
}

// BusID returns the PCI address of the GPU with the given index, such as "0000:3b:00.0". The
// MIG instances of a GPU all have the same.
//
// It is cuDeviceGetPCIBusId.
func BusID(index int) (string, error) {
	device, err := findDevice(index)
	if err != nil {
		return "", err
	}
	var id [32]cChar
	err = cudaError("cuDeviceGetPCIBusId", cuDeviceGetPCIBusID(0, &id[0], cInt(len(id)-1), device))
	return goString(&id[0]), err
}

// DescribeDevice describes the GPU with the given index, and takes none of its memory.
func DescribeDevice(index int) (DeviceInfo, error) {
	var info DeviceInfo
	device, err := findDevice(index)
	if err != nil {
		return info, err
	}
	var name [256]cChar
	if err := cudaError("cuDeviceGetName", cuDeviceGetName(0, &name[0], cInt(len(name)-1), device)); err != nil {
		return info, err
	}
	var uuid cuUUID
	status := cuDeviceGetUUIDv2(0, &uuid, device)
	if status == statusMissing {
		status = cuDeviceGetUUID(0, &uuid, device)
	}
	info.Name = goString(&name[0])
	for i, b := range uuid.bytes {
		info.UUID[i] = byte(b)
	}
	return info, cudaError("cuDeviceGetUuid", status)
}

func findDevice(index int) (cuDevice, error) {
	n, err := DeviceCount()
	if err != nil {
		return 0, err
	}
	if index < 0 || index >= n {
		return 0, fmt.Errorf("ncclbind: %w with index %d; this process sees %d, counted from 0", ErrNoDevice, index, n)
	}
	var device cuDevice
	err = cudaError("cuDeviceGet", cuDeviceGet(0, &device, cInt(index)))
	return device, err
}

// A Device is an open GPU. Any number of goroutines may use it.
type Device struct {
	index   int
	handle  cuDevice
	context atomic.Uintptr // 0 once closed
}

// OpenDevice opens the GPU with the given index among those that this process can
// see. All who open it share its primary context, and so do libraries that use the
// CUDA runtime: memory and streams can pass between them.
//
// It is cuDevicePrimaryCtxRetain.
func OpenDevice(index int) (*Device, error) {
	handle, err := findDevice(index)
	if err != nil {
		return nil, err
	}
	var context cuContext
	if err := cudaError("cuDevicePrimaryCtxRetain", cuDevicePrimaryCtxRetain(0, &context, handle)); err != nil {
		return nil, err
	}
	d := &Device{index: index, handle: handle}
	d.context.Store(uintptr(context))
	return d, nil
}

// Index returns the index that d was opened with.
func (d *Device) Index() int { return d.index }

// Close gives up the device. Release what was made from it first. Closing twice is
// harmless.
func (d *Device) Close() error {
	if d == nil || d.context.Swap(0) == 0 {
		return nil
	}
	return cudaError("cuDevicePrimaryCtxRelease", cuDevicePrimaryCtxRelease(0, d.handle))
}

// current returns the context to make calls in.
func (d *Device) current() (cuContext, error) {
	if d != nil {
		if context := d.context.Load(); context != 0 {
			return cuContext(context), nil
		}
	}
	return 0, errClosed("Device")
}

// callIn makes a call of the driver in the context of a device, a stream or an event.
func callIn[T interface{ current() (cuContext, error) }](owner T, name string, call func(cuContext) cInt) error {
	context, err := owner.current()
	if err != nil {
		return err
	}
	return cudaError(name, call(context))
}
