package main

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/nodelauncher"
	"github.com/lockstep/lockstep/ncclbind"
)

func TestFlags(t *testing.T) {
	nodes := nodelauncher.Config{ProcsPerNode: 2, Nodes: 3, NodeRank: 1, MasterAddr: "head", MasterPort: 99, MaxRestarts: 4}
	for line, want := range map[string]nodelauncher.Config{
		"":                     {},
		"-n 4":                 {ProcsPerNode: 4},
		"-np 4 --":             {ProcsPerNode: 4},
		"--nproc_per_node=cpu": {ProcsPerNode: runtime.NumCPU()},
		"--nnodes 2:2":         {Nodes: 2},
		"--nproc-per-node 2 --nnodes 3 --node-rank 1 --master-addr head --master-port 99 --max-restarts 4": nodes,
		"--nproc_per_node=2 --nnodes=3 --node_rank=1 --master_addr=head --master_port=99 --max_restarts=4": nodes,
		"--standalone --nnodes 1 --master-port 99":                                                         {Nodes: 1, InitMethod: "env://"},
		"--init_method file:///x --log_dir logs --tag_output --grace 1.5":                                  {InitMethod: "file:///x", LogDir: "logs", TagOutput: true, Grace: 1500 * time.Millisecond},
		"--grace 0": {Grace: time.Nanosecond},
	} {
		cfg, command, err := parseArgs(strings.Fields(line+" ./app -n 9 --node_rank 7"), nil)
		require.NoError(t, err, line)
		require.Equal(t, want, cfg, line)
		require.Equal(t, []string{"./app", "-n", "9", "--node_rank", "7"}, command, line)
	}
}

func TestBadFlags(t *testing.T) {
	for line, want := range map[string]string{
		"-n 4":                        "name a program",
		"-n 0 app":                    "1 or more, or cpu, gpu or auto",
		"-n 99999999999 app":          "from 1 to 2147483647",
		"-n app":                      `"app" for flag -n`,
		"--nnodes 4:2 app":            "for MAX in MIN:MAX",
		"--node-rank -1 app":          "0 or more",
		"--master-port 65536 app":     "from 1 to 65535",
		"--max-restarts x app":        "whole number",
		"--grace -1s app":             "such as 30s",
		"--standalone --nnodes 2 app": "leave one of them out",
	} {
		_, _, err := parseArgs(strings.Fields(line), nil)
		require.ErrorContains(t, err, want, line)
	}
}

func TestOneRankForEachGPU(t *testing.T) {
	gpus, _ := ncclbind.DeviceCount()
	n, err := parseProcs("gpu")
	require.Equal(t, gpus, n)
	auto, _ := parseProcs("auto")
	if gpus == 0 {
		require.ErrorContains(t, err, "distrun doctor")
		gpus = runtime.NumCPU()
	}
	require.Equal(t, gpus, auto)
}

func TestOuterLauncherPlacesTheNode(t *testing.T) {
	step := strings.Fields("SLURM_JOB_ID=12345 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_STEP_NODELIST=n[3-4]")
	for line, want := range map[string]nodelauncher.Config{
		"--nnodes 2 app":                         {Nodes: 2, NodeRank: 1, MasterAddr: "n3", MasterPort: 17345},
		"--nnodes 2 --master-addr head app":      {Nodes: 2, NodeRank: 1, MasterAddr: "head"},
		"--nnodes 2 --init-method file:///x app": {Nodes: 2, NodeRank: 1, InitMethod: "file:///x"},
		"--nnodes 2 --node-rank 0 app":           {Nodes: 2},
		"--nnodes 2 --init-method env:// app":    {Nodes: 2, NodeRank: 1, MasterAddr: "n3", MasterPort: 17345, InitMethod: "env://"},
		"--nnodes 3 app":                         {Nodes: 3},
		"app":                                    {},
	} {
		cfg, _, err := parseArgs(strings.Fields(line), step)
		require.NoError(t, err, line)
		require.Equal(t, want, cfg, line)
	}
	cfg, _, err := parseArgs(strings.Fields("--nnodes 2 app"), append(step, "LOCKSTEP_INIT_METHOD=file:///x"))
	require.NoError(t, err)
	require.Equal(t, nodelauncher.Config{Nodes: 2, NodeRank: 1}, cfg, "an address beside the method would be an error")
}

func TestPETVariablesAreDefaults(t *testing.T) {
	kubeflow := strings.Fields("PET_NNODES=2 PET_NODE_RANK=1 PET_NPROC_PER_NODE=3 PET_MASTER_ADDR=node1 PET_MASTER_PORT=29500")
	for line, want := range map[string]nodelauncher.Config{
		"--no-python app":                     {Nodes: 2, NodeRank: 1, ProcsPerNode: 3, MasterAddr: "node1", MasterPort: 29500},
		"-n 1 --node_rank 0 --nnodes 4 app":   {Nodes: 4, ProcsPerNode: 1, MasterAddr: "node1", MasterPort: 29500},
		"--init-method file:///x app":         {Nodes: 2, NodeRank: 1, ProcsPerNode: 3, InitMethod: "file:///x"},
		"--standalone --nproc-per-node 2 app": {ProcsPerNode: 2, InitMethod: "env://"},
		"--standalone app":                    {ProcsPerNode: 3, InitMethod: "env://"},
	} {
		cfg, _, err := parseArgs(strings.Fields(line), kubeflow)
		require.NoError(t, err, line)
		require.Equal(t, want, cfg, line)
	}
	_, _, err := parseArgs([]string{"app"}, []string{"PET_NNODES=two"})
	require.ErrorContains(t, err, "PET_NNODES=two, the default of --nnodes: give a whole number")
}

func FuzzParseArgs(f *testing.F) {
	f.Add("-n 2 --nnodes 2:2 --node_rank=1 --master-port 1 --grace 1m app x")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		if cfg, command, err := parseArgs(args, nil); err == nil {
			require.NotEmpty(t, command)
			require.Equal(t, args[len(args)-1], command[len(command)-1])
			require.GreaterOrEqual(t, min(cfg.ProcsPerNode, cfg.Nodes, cfg.NodeRank, cfg.MasterPort, cfg.MaxRestarts, int(cfg.Grace)), 0)
		}
	})
}
