module github.com/lockstep/lockstep/adapters/gomlx

go 1.26.0

require (
	github.com/gomlx/gomlx v0.27.2
	github.com/lockstep/lockstep v0.0.0-20261225212037-a880132867cb
	github.com/stretchr/testify v1.12.1
	github.com/x448/float16 v0.8.4
)

require (
	github.com/agnivade/levenshtein v1.2.2 // indirect
	github.com/dustin/go-humanize v1.0.1 // indirect
	github.com/go-logr/logr v1.4.3 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/exp v0.0.0-20260218203240-3dfff04db8fa // indirect
	golang.org/x/sys v0.50.0 // indirect
	k8s.io/klog/v2 v2.140.0 // indirect
)

// In a checkout the adapter uses the code beside it. Elsewhere, get both modules at one version.
replace github.com/lockstep/lockstep => ../..
