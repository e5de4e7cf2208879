package mpi

// A family is a set of libraries that share a binary interface.
type family int

const (
	openMPI  family = iota
	mpich           // also Intel MPI, Cray MPICH and MVAPICH
	standard        // the ABI of MPI 5
)

// A constant is a C expression whose value depends on the family. A test checks
// each against every real mpi.h.
type constant struct {
	name   string
	values [3]int // by family
	symbol string // in Open MPI, the variable whose address is the value
	value  int    // in the loaded library
}

func (c *constant) arg() arg       { return word(c.value) }
func (c *constant) handle() handle { return handle(c.value) }

var constants []*constant

func number(name string, inOpenMPI, inMPICH, inStandard int) *constant {
	c := &constant{name: name, values: [3]int{inOpenMPI, inMPICH, inStandard}}
	constants = append(constants, c)
	return c
}

func predefined(name, inOpenMPI string, inMPICH, inStandard int) *constant {
	c := number(name, 0, inMPICH, inStandard)
	c.symbol = inOpenMPI
	return c
}

var (
	commWorld    = predefined("MPI_COMM_WORLD", "ompi_mpi_comm_world", 0x44000000, 0x101)
	commSelf     = predefined("MPI_COMM_SELF", "ompi_mpi_comm_self", 0x44000001, 0x102)
	commNull     = predefined("MPI_COMM_NULL", "ompi_mpi_comm_null", 0x04000000, 0x100)
	groupEmpty   = predefined("MPI_GROUP_EMPTY", "ompi_mpi_group_empty", 0x48000000, 0x109)
	requestNull  = predefined("MPI_REQUEST_NULL", "ompi_request_null", 0x2c000000, 0x180)
	infoNull     = predefined("MPI_INFO_NULL", "ompi_mpi_info_null", 0x1c000000, 0x130)
	errorsReturn = predefined("MPI_ERRORS_RETURN", "ompi_mpi_errors_return", 0x54000001, 0x143)

	typeByte       = predefined("MPI_BYTE", "ompi_mpi_byte", 0x4c00010d, 0x247)
	typeBool       = predefined("MPI_C_BOOL", "ompi_mpi_c_bool", 0x4c00013f, 0x238)
	typeInt8       = predefined("MPI_INT8_T", "ompi_mpi_int8_t", 0x4c000137, 0x240)
	typeInt16      = predefined("MPI_INT16_T", "ompi_mpi_int16_t", 0x4c000238, 0x248)
	typeInt32      = predefined("MPI_INT32_T", "ompi_mpi_int32_t", 0x4c000439, 0x250)
	typeInt64      = predefined("MPI_INT64_T", "ompi_mpi_int64_t", 0x4c00083a, 0x258)
	typeUint8      = predefined("MPI_UINT8_T", "ompi_mpi_uint8_t", 0x4c00013b, 0x241)
	typeUint16     = predefined("MPI_UINT16_T", "ompi_mpi_uint16_t", 0x4c00023c, 0x249)
	typeUint32     = predefined("MPI_UINT32_T", "ompi_mpi_uint32_t", 0x4c00043d, 0x251)
	typeUint64     = predefined("MPI_UINT64_T", "ompi_mpi_uint64_t", 0x4c00083e, 0x259)
	typeFloat32    = predefined("MPI_FLOAT", "ompi_mpi_float", 0x4c00040a, 0x210)
	typeFloat64    = predefined("MPI_DOUBLE", "ompi_mpi_double", 0x4c00080b, 0x214)
	typeComplex64  = predefined("MPI_C_FLOAT_COMPLEX", "ompi_mpi_c_float_complex", 0x4c000840, 0x212)
	typeComplex128 = predefined("MPI_C_DOUBLE_COMPLEX", "ompi_mpi_c_double_complex", 0x4c001041, 0x216)

	opSum        = predefined("MPI_SUM", "ompi_mpi_op_sum", 0x58000003, 0x21)
	opProd       = predefined("MPI_PROD", "ompi_mpi_op_prod", 0x58000004, 0x24)
	opMin        = predefined("MPI_MIN", "ompi_mpi_op_min", 0x58000002, 0x22)
	opMax        = predefined("MPI_MAX", "ompi_mpi_op_max", 0x58000001, 0x23)
	opAnd        = predefined("MPI_BAND", "ompi_mpi_op_band", 0x58000006, 0x28)
	opOr         = predefined("MPI_BOR", "ompi_mpi_op_bor", 0x58000008, 0x29)
	opXor        = predefined("MPI_BXOR", "ompi_mpi_op_bxor", 0x5800000a, 0x2a)
	opLogicalAnd = predefined("MPI_LAND", "ompi_mpi_op_land", 0x58000005, 0x30)
	opLogicalOr  = predefined("MPI_LOR", "ompi_mpi_op_lor", 0x58000007, 0x31)
	opLogicalXor = predefined("MPI_LXOR", "ompi_mpi_op_lxor", 0x58000009, 0x32)
	opReplace    = predefined("MPI_REPLACE", "ompi_mpi_op_replace", 0x5800000d, 0x3c)
	opNoOp       = predefined("MPI_NO_OP", "ompi_mpi_op_no_op", 0x5800000e, 0x3d)

	inPlace        = number("MPI_IN_PLACE", 1, -1, 1)
	anySource      = number("MPI_ANY_SOURCE", -1, -2, -1)
	anyTag         = number("MPI_ANY_TAG", -1, -1, -2)
	procNull       = number("MPI_PROC_NULL", -2, -1, -3)
	interRoot      = number("MPI_ROOT", -4, -3, -4)
	undefined      = number("MPI_UNDEFINED", -32766, -32766, -32766)
	keyTagBound    = number("MPI_TAG_UB", 0, 0x64400001, 501)
	commTypeShared = number("MPI_COMM_TYPE_SHARED", 0, 1, 221)
	orderC         = number("MPI_ORDER_C", 0, 56, 12)
	lockExclusive  = number("MPI_LOCK_EXCLUSIVE", 1, 234, 301)
	lockShared     = number("MPI_LOCK_SHARED", 2, 235, 302)

	threadFunneled   = number("MPI_THREAD_FUNNELED", 1, 1, 1024)
	threadSerialized = number("MPI_THREAD_SERIALIZED", 2, 2, 2048)
	threadMultiple   = number("MPI_THREAD_MULTIPLE", 3, 3, 4096)

	compareIdentical = number("MPI_IDENT", 0, 0, 201)
	compareCongruent = number("MPI_CONGRUENT", 1, 1, 202)
	compareSimilar   = number("MPI_SIMILAR", 2, 2, 203)

	modeReadOnly  = number("MPI_MODE_RDONLY", 2, 2, 16)
	modeWriteOnly = number("MPI_MODE_WRONLY", 4, 4, 256)
	modeReadWrite = number("MPI_MODE_RDWR", 8, 8, 32)
	modeCreate    = number("MPI_MODE_CREATE", 1, 1, 2)
	modeExclusive = number("MPI_MODE_EXCL", 64, 64, 8)

	seekStart = number("MPI_SEEK_SET", 600, 600, 403)

	classTruncate   = number("MPI_ERR_TRUNCATE", 15, 14, 15)
	classAccess     = number("MPI_ERR_ACCESS", 20, 20, 20)
	classFileExists = number("MPI_ERR_FILE_EXISTS", 28, 25, 28)
	classNoSuchFile = number("MPI_ERR_NO_SUCH_FILE", 42, 37, 42)

	maxObjectName = number("MPI_MAX_OBJECT_NAME", 64, 128, 128)
	maxInfoKey    = number("MPI_MAX_INFO_KEY", 36, 255, 256)
	maxInfoValue  = number("MPI_MAX_INFO_VAL", 256, 1024, 1024)

	handleSize   = number("sizeof(MPI_Datatype)", 8, 4, 8)
	statusSource = number("offsetof(MPI_Status, MPI_SOURCE)", 0, 8, 0)
	statusTag    = number("offsetof(MPI_Status, MPI_TAG)", 4, 12, 4)
)

// maxText is room for any string that a library returns.
const maxText = 8192
