package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/nodelauncher"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// c10dPort is torchrun's default for an endpoint.
const c10dPort = 29400

// rendezvousFlags are torchrun's --rdzv flags.
type rendezvousFlags struct{ backend, endpoint, conf string }

func (r *rendezvousFlags) define(flags *flag.FlagSet, cfg *nodelauncher.Config) {
	flags.StringVar(&r.backend, "rdzv-backend", "static", "")
	flags.StringVar(&r.endpoint, "rdzv-endpoint", "", "")
	flags.StringVar(&r.conf, "rdzv-conf", "", "")
	flags.StringVar(&cfg.LocalAddr, "local-addr", "", "")
	flags.StringVar(&cfg.RunID, "rdzv-id", "", "")
}

// apply says in cfg how the nodes meet.
func (r *rendezvousFlags) apply(cfg *nodelauncher.Config, environ []string) error {
	conf, err := parseConf(r.conf)
	if err != nil {
		return fmt.Errorf("--rdzv-conf %s: %w", r.conf, err)
	}
	cfg.InitTimeout = conf.timeout
	endpoint := strings.TrimSpace(r.endpoint)
	elected := r.backend == "c10d"
	switch {
	case r.backend == "etcd" || r.backend == "etcd-v2":
		return r.useEtcd(cfg)
	case !elected && r.backend != "static":
		return fmt.Errorf("--rdzv-backend %s is unknown; use c10d, static or etcd", r.backend)
	case endpoint != "" && namesPlace(cfg.InitMethod, environ):
		return errors.New("the init method already says where to meet; leave out either it or --rdzv-endpoint")
	case elected && cfg.Nodes <= 1: // there is nobody to meet, so a free port serves
		cfg.NodeRank, cfg.MasterAddr, cfg.MasterPort = 0, "", 0
		return nil
	case elected:
		cfg.Election = &nodelauncher.Election{IsHost: conf.isHost}
	}

	switch {
	case elected && conf.inFile && endpoint == "":
		return errors.New("store_type=file needs --rdzv-endpoint, with the path of a file that all nodes share")
	case elected && conf.inFile:
		path, err := filepath.Abs(endpoint)
		cfg.MasterAddr, cfg.MasterPort, cfg.InitMethod = "", 0, "file://"+path
		return err
	case endpoint == "":
		return nil
	}
	host, port, err := parseEndpoint(endpoint)
	switch {
	case err != nil:
		return fmt.Errorf("--rdzv-endpoint %s: %w", endpoint, err)
	case port == 0 && cfg.Nodes > 1:
		return fmt.Errorf("--rdzv-endpoint %s: the other nodes cannot know a free port; name one", endpoint)
	case port < 0 && elected:
		port = c10dPort
	case port < 0:
		port = cfg.MasterPort
	}
	cfg.MasterAddr, cfg.MasterPort = host, port
	return nil
}

// parseEndpoint reads host, host:port, [address] or [address]:port. A port that is absent is -1.
func parseEndpoint(endpoint string) (host string, port int, err error) {
	if !strings.Contains(endpoint, ":") || strings.HasPrefix(endpoint, "[") && strings.HasSuffix(endpoint, "]") {
		return endpoint, -1, nil
	}
	host, digits, err := net.SplitHostPort(endpoint)
	if err != nil || host == "" || strings.Contains(endpoint, "/") {
		return "", 0, errors.New("give a host and a port, as in node1:29400 or [::1]:29400")
	}
	if port, err = between(0, math.MaxUint16)(digits); err != nil {
		return "", 0, fmt.Errorf("for the port, %w", err)
	}
	return host, port, nil
}

// A rendezvousConf is what --rdzv-conf says. As in torchrun, unknown keys are ignored.
type rendezvousConf struct {
	isHost  *bool
	inFile  bool
	timeout time.Duration
}

func parseConf(text string) (conf rendezvousConf, err error) {
	if strings.TrimSpace(text) == "" {
		return conf, nil
	}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.ToLower(strings.TrimSpace(value))
		if key == "" || value == "" {
			return conf, errors.New("write it as key=value,key=value")
		}
		switch key {
		case "is_host":
			var isHost bool
			isHost, err = env.ParseBool(cmp.Or(map[string]string{"t": "1", "y": "1", "f": "0", "n": "0"}[value], value))
			conf.isHost = &isHost
		case "store_type":
			conf.inFile = value == "file"
			if !conf.inFile && value != "tcp" {
				err = errors.New("use tcp or file")
			}
		case "join_timeout", "timeout":
			var seconds int
			seconds, err = between(1, math.MaxInt32)(value)
			conf.timeout = max(conf.timeout, time.Duration(seconds)*time.Second)
		}
		if err != nil {
			return conf, fmt.Errorf("for %s, %w", key, err)
		}
	}
	return conf, nil
}
