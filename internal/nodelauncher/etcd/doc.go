// Package etcd keeps a job's roster in etcd. Only distrun links it.
package etcd
