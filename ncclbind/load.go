package ncclbind

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A library is loaded once and never unloaded: both start threads of their own.
// Only success is remembered, so a program may set the variable and try again.
type library struct {
	mu     sync.Mutex
	loaded bool
}

var nccl, cuda library

func (l *library) load(open func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loaded {
		return nil
	}
	err := open()
	l.loaded = err == nil
	return err
}

// bind fills in the bridge's addresses, and returns a needed symbol that is missing.
func bind(lib dl.Library, symbol func(i cInt) *cSymbol) (missing string) {
	for i := cInt(0); symbol(i).name != nil; i++ {
		s := symbol(i)
		name := goString(s.name)
		*s.address = cWord(lib.Symbol(name))
		if *s.address == 0 && s.needed != 0 {
			missing = cmp.Or(missing, name)
		}
	}
	return missing
}

// These are set once NCCL is loaded.
var (
	ncclVersion int
	hasAllToAll bool
)

func loadNCCL() error {
	return nccl.load(func() error {
		if err := dl.Check(); err != nil {
			return fmt.Errorf("ncclbind: %w: %w", ErrNoLibrary, err)
		}
		remedy := fmt.Sprintf("install NCCL 2.14 or later, or set %s to its libnccl.so.2", env.NCCLLibrary)
		name := cmp.Or(env.NCCLLibrary.Get(), "libnccl.so.2")
		lib, err := dl.Open(name)
		if err != nil && strings.Contains(err.Error(), "libstdc++") {
			// conda's NCCL needs a later one than that which the system's MPI has loaded.
			return fmt.Errorf("ncclbind: %w (%w); load NCCL before MPI, or put the folder of its libstdc++ in LD_LIBRARY_PATH", ErrNoLibrary, err)
		}
		if err != nil {
			return fmt.Errorf("ncclbind: %w (%w); %s", ErrNoLibrary, err, remedy)
		}
		missing := bind(lib, cNCCLSymbol)
		var version cInt
		switch status := ncclGetVersion(0, &version); {
		case status == ncclSuccess && version < oldestNCCL:
			return fmt.Errorf("ncclbind: %w (%s is version %s); %s", ErrNoLibrary, name, versionText(int(version)), remedy)
		case missing != "":
			return fmt.Errorf("ncclbind: %w (%s lacks %s); %s", ErrNoLibrary, name, missing, remedy)
		default:
			ncclVersion, hasAllToAll = int(version), lib.Symbol("ncclAlltoAll") != 0
			return ncclError("ncclGetVersion", status)
		}
	})
}

func loadCUDA() error {
	return cuda.load(func() error {
		if err := dl.Check(); err != nil {
			return fmt.Errorf("ncclbind: %w: %w", ErrNoDriver, err)
		}
		remedy := fmt.Sprintf("install NVIDIA's driver, or set %s to its libcuda.so.1", env.CUDALibrary)
		name := cmp.Or(env.CUDALibrary.Get(), "libcuda.so.1")
		lib, err := dl.Open(name)
		if err != nil {
			return fmt.Errorf("ncclbind: %w (%w); %s", ErrNoDriver, err, remedy)
		}
		if missing := bind(lib, cCUDASymbol); missing != "" {
			return fmt.Errorf("ncclbind: %w (%s lacks %s); %s", ErrNoDriver, name, missing, remedy)
		}
		switch status := cuInit(0, 0); status {
		case cudaSuccess:
			return nil
		case cudaErrorNoDevice:
			return noDevice()
		case cudaErrorStubLibrary:
			return fmt.Errorf("ncclbind: %w (%s is the toolkit's stub for linking); %s", ErrNoDriver, name, remedy)
		default:
			return fmt.Errorf("ncclbind: %w that works (%w); see whether nvidia-smi runs", ErrNoDriver, cudaError("cuInit", status))
		}
	})
}

func noDevice() error {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		return fmt.Errorf("ncclbind: %w among CUDA_VISIBLE_DEVICES=%q; compare that with nvidia-smi -L", ErrNoDevice, visible)
	}
	return fmt.Errorf("ncclbind: %w; ask the scheduler or the container for a GPU", ErrNoDevice)
}

// Version returns NCCL's version as major×10000 + minor×100 + patch. It needs no GPU.
//
// It is ncclGetVersion.
func Version() (int, error) {
	if err := loadNCCL(); err != nil {
		return 0, err
	}
	return ncclVersion, nil
}

func versionText(v int) string {
	major := 10000
	if v < major {
		major = 1000 // up to 2.8
	}
	return fmt.Sprintf("%d.%d.%d", v/major, v%major/100, v%100)
}

// DriverVersion returns the latest CUDA that the driver supports, as major×1000 +
// minor×10.
//
// It is cuDriverGetVersion.
func DriverVersion() (int, error) {
	if err := loadCUDA(); err != nil {
		return 0, err
	}
	var version cInt
	err := cudaError("cuDriverGetVersion", cuDriverGetVersion(0, &version))
	return int(version), err
}
