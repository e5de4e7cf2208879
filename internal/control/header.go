package control

import (
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/internal/elem"
)

// A Call is a function of dist that involves other ranks.
type Call uint8

// The calls. Those from Send on are between two ranks; the rest are collective.
const (
	Init Call = iota
	Finalize
	Barrier
	Broadcast
	AllReduce
	Reduce
	AllGather
	ReduceScatter
	Gather
	Scatter
	AllToAll
	AllGatherV
	AllToAllV
	NewGroup
	Split
	AllReduceScalar
	AllGatherConcat
	GatherConcat
	AllGatherLists
	AllGatherObjects
	BroadcastObject
	AllReduceMany
	Shared
	GatherV
	ScatterV
	Scan
	Exscan
	AllReduceFunc
	Send
	Recv
	Exchange
	PriorityExecution // a nested one
	StartSend
	StartRecv
)

var callNames = [...]string{
	"Init", "Finalize", "Barrier", "Broadcast", "AllReduce", "Reduce", "AllGather", "ReduceScatter", "Gather", "Scatter",
	"AllToAll", "AllGatherV", "AllToAllV", "NewGroup", "Split", "AllReduceScalar", "AllGatherConcat",
	"GatherConcat", "AllGatherLists", "AllGatherObjects", "BroadcastObject", "AllReduceMany",
	"Shared", "GatherV", "ScatterV", "Scan", "Exscan", "AllReduceFunc",
	"Send", "Recv", "Exchange", "PriorityExecution", "StartSend", "StartRecv",
}

func (c Call) String() string {
	if int(c) >= len(callNames) {
		return "an unknown call"
	}
	return callNames[c]
}

// Collective reports whether all members of a group make the call.
func (c Call) Collective() bool { return c < Send }

func (c Call) rooted() bool {
	switch c {
	case Broadcast, Reduce, Gather, Scatter, GatherConcat, BroadcastObject, GatherV, ScatterV:
		return true
	}
	return false
}

// AnyCount is the Count of a call in which each rank may have its own.
const AnyCount = -1

// A Header says what a rank called. It travels with the first data of every
// collective and must be equal on all members. It holds no pointers.
type Header struct {
	Count  int64  // elements
	Seq    uint32 // the low bits of the call's number in its group; a Monitor sets it
	Digest uint32 // of the lists among the arguments; without any, the size of a record
	Root   int32
	Call   Call
	Type   elem.Type
	Op     elem.Op
	Device bool // the data goes through NCCL; it also leaves no padding, so that headers compare as three words
}

// HeaderSize is the size of a Header in bytes.
const HeaderSize = 24

// Digest condenses a list for a Header. It is never zero.
func Digest(list []int) uint32 {
	var h uint64
	for _, x := range list {
		h = Mix(h + uint64(x) + 1)
	}
	return max(uint32(h), 1)
}

// Mix scatters the bits of x, one to one. It is the last step of SplitMix64.
func Mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// String describes the call, as in "Reduce(float32×1024, Sum, root 0)".
func (h Header) String() string {
	var args []string
	typ := h.Type.String()
	if h.Type == elem.Record && h.Digest != 0 && h.Call != AllGatherV {
		typ, h.Digest = h.Type.Name(h.Digest), 0
	}
	switch {
	case h.Type == elem.None:
	case h.Count == AnyCount:
		args = append(args, typ)
	default:
		args = append(args, fmt.Sprintf("%s×%d", typ, h.Count))
	}
	if h.Op != 0 {
		args = append(args, h.Op.String())
	}
	if h.Call.rooted() {
		args = append(args, fmt.Sprint("root ", h.Root))
	}
	if h.Device {
		args = append(args, "in device memory")
	}
	switch {
	case h.Call == Send && h.Type != elem.None:
		args = append(args, fmt.Sprint("dest ", h.Root))
	case h.Call == Recv && h.Type != elem.None:
		args = append(args, fmt.Sprint("source ", h.Root))
	case h.Digest == 0, h.Call == AllReduceMany:
	case h.Call == AllGatherV && h.Type == elem.Record:
		args = append(args, fmt.Sprintf("counts and record size with checksum %08x", h.Digest))
	case h.Call == AllGatherV:
		args = append(args, fmt.Sprintf("counts with checksum %08x", h.Digest))
	default:
		args = append(args, fmt.Sprintf("ranks or options with checksum %08x", h.Digest))
	}
	return fmt.Sprintf("%v(%s)", h.Call, strings.Join(args, ", "))
}
