package cluster_test

import (
	"fmt"

	"github.com/lockstep/lockstep/dist/cluster"
)

func ExampleDetect() {
	// A program passes os.Environ().
	p, err := cluster.Detect([]string{
		"SLURM_JOB_ID=12345", "SLURM_STEP_ID=0", "SLURM_STEP_NODELIST=gpu[08-09]",
		"SLURM_STEP_NUM_TASKS=8", "SLURM_PROCID=5", "SLURM_LOCALID=1",
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Printf("rank %d of %d under %s, meeting at %s:%d\n", p.Rank, p.Size, p.Launcher, p.MasterAddr, p.MasterPort)
	// Output: rank 5 of 8 under Slurm's srun, meeting at gpu08:17345
}

func ExampleExpandHostlist() {
	fmt.Println(cluster.ExpandHostlist("gpu[08-10]-ib,fat"))
	// Output: [gpu08-ib gpu09-ib gpu10-ib fat] <nil>
}

func ExampleClean() {
	fmt.Println(cluster.Clean([]string{"OMPI_COMM_WORLD_RANK=2", "OMPI_MCA_btl=self,tcp", "RANK=2"}))
	// Output: [OMPI_MCA_btl=self,tcp]
}
