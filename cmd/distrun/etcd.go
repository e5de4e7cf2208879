package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/internal/nodelauncher"
	"github.com/lockstep/lockstep/internal/nodelauncher/etcd"
)

const etcdPort = 2379

// useEtcd makes the nodes meet in the etcd cluster that has the listed members.
func (r *rendezvousFlags) useEtcd(cfg *nodelauncher.Config) error {
	switch {
	case strings.TrimSpace(r.endpoint) == "" || cfg.RunID == "":
		return errors.New("--rdzv-backend etcd needs --rdzv-endpoint, with its members as host:port,host:port, and a --rdzv-id for the job")
	case strings.Contains(strings.ToLower(r.conf), "https"):
		return errors.New("distrun reaches etcd without TLS; give it a plain endpoint, or use distrun serve")
	}
	var endpoints []string
	for member := range strings.SplitSeq(r.endpoint, ",") {
		endpoint, err := withPort(member, etcdPort)
		if err != nil {
			return fmt.Errorf("--rdzv-endpoint %s: %w", r.endpoint, err)
		}
		endpoints = append(endpoints, endpoint)
	}
	cfg.Range = cmp.Or(cfg.Range, &nodelauncher.Range{MinNodes: max(cfg.Nodes, 1)})
	cfg.Range.Store, cfg.Range.Endpoints = etcd.New(endpoints), endpoints
	return nil
}
