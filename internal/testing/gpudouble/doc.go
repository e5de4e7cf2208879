// Package gpudouble builds the test double of libnccl and libcuda in testdata, for
// the project's own tests. It moves data between processes through files, and is no
// backend: nothing but a test may import this package.
//
// The double reads these variables. A test may change all but the first three at any time.
//
//	LOCKSTEP_TEST_DOUBLE_FOLDER        a folder that all ranks share
//	LOCKSTEP_TEST_DOUBLE_GPUS          how many GPUs a host has; CUDA_VISIBLE_DEVICES picks among them
//	LOCKSTEP_TEST_DOUBLE_PROMPT        1: the device does its work without being asked
//	LOCKSTEP_TEST_DOUBLE_COPY_MS       how long a copy takes, which stands for a kernel of the program's
//	LOCKSTEP_TEST_DOUBLE_LAUNCH_MS     how long a kernel of NCCL's takes
//	LOCKSTEP_TEST_DOUBLE_GATE          n: a copy that is queued now waits until OPEN is at least n
//	LOCKSTEP_TEST_DOUBLE_OPEN          see GATE
//	LOCKSTEP_TEST_DOUBLE_FAIL_INITS    this process's first n inits fail, and leave the peers waiting
//	LOCKSTEP_TEST_DOUBLE_FAIL_EARLY    likewise, but at once, and from 2.29 with the thread left inside ncclGroupStart
//	LOCKSTEP_TEST_DOUBLE_FAIL_DESTROY  1: ncclCommDestroy fails, with the thread left inside ncclGroupStart
//	LOCKSTEP_TEST_DOUBLE_STALL_INIT    1: an init never ends
//	LOCKSTEP_TEST_DOUBLE_STALL         1: NCCL's work on a stream does not advance; 2: and peers see it aborted already
//	LOCKSTEP_TEST_DOUBLE_BREAK         1: communicators get an asynchronous error
//	LOCKSTEP_TEST_DOUBLE_EAGER         1: a send ends before it is received, as a short one may
//	LOCKSTEP_TEST_DOUBLE_SLICES        1: the GPUs are slices of one, and have its bus ID
//	LOCKSTEP_TEST_DOUBLE_ABORT_WAITS   1: an abort returns only once all ranks have aborted or finalized
//	LOCKSTEP_TEST_DOUBLE_CONNECTED     1: an abort of a call that is still connecting ends the process
//	LOCKSTEP_TEST_DOUBLE_CAPTURED      the low 30 bits of a stream that is being captured into a graph
//	LOCKSTEP_TEST_DOUBLE_EXTRA_MS      what the device's clock adds to the time between two events
package gpudouble
