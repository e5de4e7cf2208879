package main

import (
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/nodelauncher"
	"github.com/lockstep/lockstep/internal/settings/env"
)

var (
	// withoutVariable are the flags that torchrun lacks, or for which it reads no PET_ variable.
	withoutVariable = strings.Fields("init-method grace tag-output version logs-specs numa-binding print-completion")
	// placeFlags say where the nodes meet.
	placeFlags = strings.Fields("master-addr master-port rdzv-endpoint")
	// otherVariables are those that torchrun reads if a flag has no PET_ variable either.
	otherVariables = map[string]env.Variable{
		"shutdown-timeout":         "TORCH_ELASTIC_SHUTDOWN_TIMEOUT",
		"log-line-prefix-template": "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE",
	}
)

// applyTorchrunDefaults sets each flag that was not given from its PET_ variable, which is how
// Kubeflow passes a job's shape. An init method or --standalone overrides those that place the job.
func applyTorchrunDefaults(flags *flag.FlagSet, environ []string, cfg *nodelauncher.Config, standalone *bool) error {
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[longName(f.Name)] = true })
	given["shutdown-timeout"] = given["shutdown-timeout"] || given["grace"]
	releasedLogs := given["log-dir"] && cfg.Logs == nil
	for _, name := range append([]string{"standalone"}, longNames(flags)...) {
		places := slices.Contains(placeFlags, name)
		switch {
		case given[name], slices.Contains(withoutVariable, name):
			continue
		case places && namesPlace(cfg.InitMethod, environ):
			continue
		case *standalone && (places || name == "nnodes" || name == "node-rank" || strings.HasPrefix(name, "rdzv-")):
			continue
		case releasedLogs && name == "log-line-prefix-template":
			continue
		}
		variable := env.Variable("PET_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
		if other, ok := otherVariables[name]; ok && variable.In(environ) == "" {
			variable = other
		}
		value := variable.In(environ)
		if value == "" {
			continue
		}
		if name == "log-line-prefix-template" { // its last space matters
			value = untrimmed(variable, environ)
		}
		if err := flags.Set(name, value); err != nil {
			return fmt.Errorf("%s=%s, the default of --%s: %w", variable, value, name, err)
		}
		if name == "log-dir" { // the variable is torchrun's alone, and so has its meaning
			logs(cfg)
		}
	}
	return nil
}

func untrimmed(variable env.Variable, environ []string) (value string) {
	for _, entry := range environ {
		if text, ok := strings.CutPrefix(entry, variable.Entry("")); ok {
			value = text
		}
	}
	return value
}
